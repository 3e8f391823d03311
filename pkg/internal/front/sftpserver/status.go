package sftpserver

import (
	"encoding/binary"
	"errors"

	"github.com/pkg/sftp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// statusError is a failed request. RequestServer sends its text, and the code that it wraps.
type statusError struct {
	code error
	text string
}

func (e statusError) Error() string { return e.text }
func (e statusError) Unwrap() error { return e.code }

func statusOf(failure wire.FileFailure) error {
	code := sftp.ErrSSHFxFailure
	switch failure.Code {
	case api.CodeNotFound:
		code = sftp.ErrSSHFxNoSuchFile
	case api.CodeDenied:
		code = sftp.ErrSSHFxPermissionDenied
	case api.CodeUnsupported:
		code = sftp.ErrSSHFxOpUnsupported
	}
	return statusError{code: code, text: failure.Message}
}

func errBadHandle() error {
	return statusError{code: sftp.ErrSSHFxFailure, text: "the handle is not open for that"}
}

// statusPacket is the reply to a request that RequestServer has not seen.
func statusPacket(id uint32, err error) []byte {
	code := sftp.ErrSSHFxOk
	text := ""
	if err != nil {
		code = sftp.ErrSSHFxFailure
		errors.As(err, &code)
		text = err.Error()
	}
	const language = "en"
	fields := binary.BigEndian.AppendUint32(nil, uint32(code))
	return newPacket(typeStatus, id, appendString(appendString(fields, text), language))
}
