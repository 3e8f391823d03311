// Package errdefs classifies errors by what the caller should do about them.
// The class and the hint survive every hop from the guest to a terminal or an
// MCP client.
package errdefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// Code is the stable, documented class of an error.
type Code string

// The codes. Scripts match on them, so none is ever renamed.
const (
	NotFound          Code = "not_found"
	AlreadyExists     Code = "already_exists"
	InvalidArgument   Code = "invalid_argument"
	WrongState        Code = "wrong_state"
	Unsupported       Code = "unsupported"
	Denied            Code = "denied"
	ApprovalRequired  Code = "approval_required"
	LimitExceeded     Code = "limit_exceeded"
	NoSpace           Code = "no_space"
	Timeout           Code = "timeout"
	Cancelled         Code = "cancelled"
	Unavailable       Code = "unavailable"
	AgentUnreachable  Code = "agent_unreachable"
	BootFailed        Code = "boot_failed"
	MissingDependency Code = "missing_dependency"
	Corrupt           Code = "corrupt"
	Internal          Code = "internal"
)

// Class documents one code.
type Class struct {
	Code      Code
	Retryable bool
	Meaning   string
	// Hint is the next step for an error that brings none of its own.
	Hint string
}

// Classes lists every code.
func Classes() []Class {
	return []Class{
		{NotFound, false, "The VM, image, snapshot, job or file does not exist.", "Check the name or path."},
		{AlreadyExists, false, "The name or path is taken.", "Pick another name, or delete what has this one."},
		{InvalidArgument, false, "An argument or a setting is malformed or out of range.", "Correct it and call again."},
		{WrongState, false, "The VM or job is in a state that does not allow this.", "See its state with `mirage info` (vm_info)."},
		{Unsupported, false, "This host, hypervisor or guest cannot do it.", "See what this host can do with `mirage doctor` (host_info)."},
		{Denied, false, "A profile or a file permission forbids it.", "Ask the owner for access."},
		{ApprovalRequired, true, "A person has to approve the call first.", "Have a person run `mirage approve`, then repeat the call."},
		{LimitExceeded, false, "A quota, a stated limit or the host's memory would be exceeded.", "Ask for less, or free what is in use."},
		{NoSpace, false, "The host's or the guest's disk is full.", "Free some space, for example with `mirage prune`."},
		{Timeout, true, "It did not finish in time.", "Try again, with a longer time-out if there is one."},
		{Cancelled, true, "The caller or a person stopped it.", "Call again to start over."},
		{Unavailable, true, "A server or another host could not be reached.", "Check the connection and try again."},
		{AgentUnreachable, true, "The agent in the guest does not answer.", "Read `mirage logs NAME --source console` (vm_logs), or restart the VM."},
		{BootFailed, false, "The hypervisor or the guest did not come up.", "Read `mirage logs NAME --source console` (vm_logs)."},
		{MissingDependency, false, "A program or file that Mirage needs is not installed.", "Run `mirage doctor` (host_info) to see what to install."},
		{Corrupt, false, "Stored or downloaded data is damaged.", "Delete the damaged item and make it again."},
		{Internal, false, "A fault in Mirage.", "Report it with the file that `mirage doctor --report` writes."},
	}
}

// Class returns the documentation of c. A code from a newer release reads as
// Internal.
func (c Code) Class() Class {
	classes := Classes()
	for _, class := range classes {
		if class.Code == c {
			return class
		}
	}
	return classes[len(classes)-1]
}

// Error is a classified error. Its JSON form is what crosses process borders.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Hint is the next thing to do, as a sentence.
	Hint      string `json:"hint,omitempty"`
	Retryable bool   `json:"retryable"`
	// Approval is the id of the request that an approval_required error waits for.
	Approval string `json:"approval,omitempty"`

	cause error
}

// New returns an error of the given class. The format understands %w.
func New(code Code, format string, args ...any) *Error {
	cause := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: cause.Error(), Retryable: code.Class().Retryable, cause: cause}
}

// WithHint returns a copy of e that names the next step.
func (e *Error) WithHint(format string, args ...any) *Error {
	hinted := *e
	hinted.Hint = fmt.Sprintf(format, args...)
	return &hinted
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

// From classifies any non-nil error. The message keeps the context that
// wrapping added, and the hint is never empty.
func From(err error) *Error {
	classified := New(classify(err), "%w", err)
	if inner, ok := errors.AsType[*Error](err); ok {
		classified.Code, classified.Hint, classified.Retryable = inner.Code, inner.Hint, inner.Retryable
		classified.Approval = inner.Approval
	}
	if classified.Hint == "" {
		classified.Hint = classified.Code.Class().Hint
	}
	return classified
}

// Is reports whether err is of the given class.
func Is(err error, code Code) bool {
	return err != nil && From(err).Code == code
}

func classify(err error) Code {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return NoSpace
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout
	case errors.Is(err, context.Canceled):
		return Cancelled
	case errors.Is(err, fs.ErrNotExist):
		return NotFound
	case errors.Is(err, fs.ErrExist):
		return AlreadyExists
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return Denied
	default:
		return Internal
	}
}
