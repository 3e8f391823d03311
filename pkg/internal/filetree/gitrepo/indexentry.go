package gitrepo

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// IndexEntry is one version of a tracked file. In a sparse index it can also be a whole
// folder, whose path ends in a slash.
type IndexEntry struct {
	Path  string
	Stat  Stat
	Mode  gitobject.Mode
	Flags IndexFlags
	ID    gitobject.ID
}

// IndexFlags are an entry's flags, with its extended flags in the upper half.
type IndexFlags uint32

const (
	// SkipWorktree has Git take the file for unchanged, even if it is missing.
	SkipWorktree IndexFlags = 0x4000 << 16
	// IntentToAdd marks a file whose content has not been staged.
	IntentToAdd IndexFlags = 0x2000 << 16

	flagAssumeUnchanged IndexFlags = 0x8000
	flagExtended        IndexFlags = 0x4000
	// flagStage tells apart the versions of a file with a conflict.
	flagStage IndexFlags = 0x3000
	keptFlags            = SkipWorktree | IntentToAdd | flagAssumeUnchanged | flagStage

	maxNameLength = 0xfff
	minEntrySize  = 64
)

// Stat is what a file looked like when it had the entry's content. While it still does,
// Git does not read the file. The zero Stat makes Git compare the content.
type Stat struct {
	Changed, Modified             Timestamp
	Device, Inode, UID, GID, Size uint32
}

// Timestamp is a time as the index stores it.
type Timestamp struct{ Seconds, Nanoseconds uint32 }

// Before reports whether t is the earlier time.
func (t Timestamp) Before(other Timestamp) bool {
	return cmp.Or(cmp.Compare(t.Seconds, other.Seconds), cmp.Compare(t.Nanoseconds, other.Nanoseconds)) < 0
}

// StatOf returns the Stat of a file or a link, or the zero Stat if there is none.
func StatOf(path string) Stat {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return Stat{}
	}
	return Stat{
		Changed:  Timestamp{uint32(stat.Ctim.Sec), uint32(stat.Ctim.Nsec)},
		Modified: Timestamp{uint32(stat.Mtim.Sec), uint32(stat.Mtim.Nsec)},
		Device:   uint32(stat.Dev),
		Inode:    uint32(stat.Ino),
		UID:      stat.Uid,
		GID:      stat.Gid,
		Size:     uint32(stat.Size),
	}
}

// numbers returns the fields with which an entry begins, in the order of the file.
func (e *IndexEntry) numbers() [10]*uint32 {
	s := &e.Stat
	return [...]*uint32{
		&s.Changed.Seconds, &s.Changed.Nanoseconds, &s.Modified.Seconds, &s.Modified.Nanoseconds,
		&s.Device, &s.Inode, (*uint32)(&e.Mode), &s.UID, &s.GID, &s.Size,
	}
}

func (e IndexEntry) isExtended() bool { return e.Flags>>16 != 0 }

// appendTo encodes the entry as versions 2 and 3 have it.
func (e IndexEntry) appendTo(data []byte) []byte {
	start := len(data)
	for _, field := range e.numbers() {
		data = binary.BigEndian.AppendUint32(data, *field)
	}
	data = append(data, e.ID.Bytes()...)
	flags := uint16(e.Flags) | uint16(min(len(e.Path), maxNameLength))
	if e.isExtended() {
		data = binary.BigEndian.AppendUint16(data, flags|uint16(flagExtended))
		flags = uint16(e.Flags >> 16)
	}
	data = binary.BigEndian.AppendUint16(data, flags)
	data = append(data, e.Path...)
	return append(data, make([]byte, 8-(len(data)-start)%8)...)
}

// SortIndex puts entries in the order that the index needs.
func SortIndex(entries []IndexEntry) {
	slices.SortFunc(entries, func(a, b IndexEntry) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(a.Flags&flagStage, b.Flags&flagStage))
	})
}

// WriteIndex writes an index of sorted entries, without extensions.
func WriteIndex(w io.Writer, format gitobject.Format, entries []IndexEntry) error {
	version := uint32(2)
	if slices.ContainsFunc(entries, IndexEntry.isExtended) {
		version = 3
	}
	sum := format.NewHash()
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), 64<<10)
	data := binary.BigEndian.AppendUint32([]byte("DIRC"), version)
	data = binary.BigEndian.AppendUint32(data, uint32(len(entries)))
	_, _ = out.Write(data) // Flush repeats an error
	for _, entry := range entries {
		data = entry.appendTo(data[:0])
		_, _ = out.Write(data)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

// IndexDigest stands for what is staged. It stays the same when Git only refreshes the index.
func IndexDigest(entries []IndexEntry) string {
	sum := sha256.New()
	var data []byte
	for _, entry := range entries {
		entry.Stat = Stat{}
		data = entry.appendTo(data[:0])
		sum.Write(data)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
