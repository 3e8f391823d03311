// Package errdefs makes errors, and gives any error the api.Code that says what to do.
// The class and the hint survive every hop from the guest to a terminal or an
// MCP client.
package errdefs

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
)

// New returns an error of the given class. The format understands %w.
func New(code api.Code, format string, args ...any) *api.Error {
	return api.NewError(code, format, args...)
}

// From classifies any non-nil error. The message keeps the context that
// wrapping added, and the hint is never empty.
func From(err error) *api.Error {
	classified := New(classify(err), "%w", err)
	if inner, ok := errors.AsType[*api.Error](err); ok {
		classified.Code = inner.Code
		classified.Hint = inner.Hint
		classified.Retryable = inner.Retryable
		classified.Approval = inner.Approval
	}
	if classified.Hint == "" {
		classified.Hint = classified.Code.Class().Hint
	}
	return classified
}

// Is reports whether err is of the given class.
func Is(err error, code api.Code) bool {
	return err != nil && From(err).Code == code
}

func classify(err error) api.Code {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return api.CodeNoSpace
	case errors.Is(err, context.DeadlineExceeded):
		return api.CodeTimeout
	case errors.Is(err, context.Canceled):
		return api.CodeCancelled
	case errors.Is(err, fs.ErrNotExist):
		return api.CodeNotFound
	case errors.Is(err, fs.ErrExist):
		return api.CodeAlreadyExists
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return api.CodeDenied
	default:
		return api.CodeInternal
	}
}
