package sftpserver

import (
	"encoding/binary"

	"github.com/pkg/sftp"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const protocolVersion = 3

// The extensions of OpenSSH that RequestServer lacks. OpenSSH's file PROTOCOL describes them.
const (
	// Without limits, OpenSSH reads and writes only 32 KiB at a time.
	extensionLimits = "limits@openssh.com"
	extensionFsync  = "fsync@openssh.com"
	// Without owner names, its `ls -l FILE` shows numbers.
	extensionOwnerNames = "users-groups-by-id@openssh.com"
)

// answerExtra returns the reply to a request that RequestServer cannot answer, and nil for all others.
func (h *handlers) answerExtra(r request) []byte {
	switch {
	case r.kind == typeInit:
		return versionPacket()
	case r.extension == extensionLimits:
		return limitsPacket(r.id)
	case r.extension == extensionFsync:
		return statusPacket(r.id, h.fsync(r.first))
	case r.extension == extensionOwnerNames:
		return h.ownerNamesPacket(r)
	default:
		return nil
	}
}

func versionPacket() []byte {
	var fields []byte
	for _, extension := range []struct{ name, version string }{
		{"hardlink@openssh.com", "1"},
		{"posix-rename@openssh.com", "1"},
		{"statvfs@openssh.com", "2"},
		{extensionLimits, "1"},
		{extensionFsync, "1"},
		{extensionOwnerNames, "1"},
	} {
		fields = appendString(appendString(fields, extension.name), extension.version)
	}
	return newPacket(typeVersion, protocolVersion, fields)
}

func limitsPacket(id uint32) []byte {
	const maxRead, maxWrite = maxData, maxData
	var fields []byte
	for _, limit := range []uint64{maxPacket, maxRead, maxWrite, wire.MaxFileHandles} {
		fields = binary.BigEndian.AppendUint64(fields, limit)
	}
	return newPacket(typeExtendedReply, id, fields)
}

func (h *handlers) fsync(handle string) error {
	request := wire.FileRequest{Op: wire.FileSync, Handle: h.sequence.guestHandle(handle)}
	if request.Handle == 0 {
		return errBadHandle()
	}
	_, err := h.ask(request)
	return err
}

// ownerNamesPacket answers two packed lists of ids with two of names.
func (h *handlers) ownerNamesPacket(r request) []byte {
	uids := unpackIDs(r.first)
	gids := unpackIDs(r.second)
	if max(len(uids), len(gids)) > wire.MaxFilePage {
		return statusPacket(r.id, statusError{code: sftp.ErrSSHFxFailure, text: "too many ids at once"})
	}
	users, groups, err := h.ownerNames(uids, gids)
	if err != nil {
		return statusPacket(r.id, err)
	}
	fields := appendString(appendString(nil, packNames(users)), packNames(groups))
	return newPacket(typeExtendedReply, r.id, fields)
}

func unpackIDs(packed string) []uint32 {
	fields := decoder{rest: []byte(packed)}
	ids := make([]uint32, len(packed)/4)
	for i := range ids {
		ids[i] = fields.uint32()
	}
	return ids
}

func packNames(names []string) string {
	var packed []byte
	for _, name := range names {
		packed = appendString(packed, name)
	}
	return string(packed)
}
