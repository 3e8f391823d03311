package api

import "fmt"

// Code is the stable, documented class of an error.
type Code string

// The codes. Scripts match on them, so none is ever renamed.
const (
	CodeNotFound          Code = "not_found"
	CodeAlreadyExists     Code = "already_exists"
	CodeInvalidArgument   Code = "invalid_argument"
	CodeWrongState        Code = "wrong_state"
	CodeConflict          Code = "conflict"
	CodeUnsupported       Code = "unsupported"
	CodeDenied            Code = "denied"
	CodeApprovalRequired  Code = "approval_required"
	CodeLimitExceeded     Code = "limit_exceeded"
	CodeNoSpace           Code = "no_space"
	CodeTimeout           Code = "timeout"
	CodeCancelled         Code = "cancelled"
	CodeUnavailable       Code = "unavailable"
	CodeAgentUnreachable  Code = "agent_unreachable"
	CodeBootFailed        Code = "boot_failed"
	CodeStepFailed        Code = "step_failed"
	CodeMissingDependency Code = "missing_dependency"
	CodeCorrupt           Code = "corrupt"
	CodeInternal          Code = "internal"
)

// ErrorClass documents one code.
type ErrorClass struct {
	Code      Code
	Retryable bool
	Meaning   string
	// Hint is the next step for an error that brings none of its own.
	Hint string
}

// ErrorClasses lists every code.
func ErrorClasses() []ErrorClass {
	return []ErrorClass{
		{
			Code:    CodeNotFound,
			Meaning: "The VM, image, snapshot, job or file does not exist.",
			Hint:    "Check the name or path.",
		},
		{
			Code:    CodeAlreadyExists,
			Meaning: "The name or path is taken.",
			Hint:    "Pick another name, or delete what has this one.",
		},
		{
			Code:    CodeInvalidArgument,
			Meaning: "An argument or a setting is malformed or out of range.",
			Hint:    "Correct it and call again.",
		},
		{
			Code:    CodeWrongState,
			Meaning: "The VM or job is in a state that does not allow this.",
			Hint:    "See its state with `mirage info` (vm_info).",
		},
		{
			Code:    CodeConflict,
			Meaning: "The host and the guest changed the same lines or files. Nothing was changed.",
			Hint:    "Make the named files agree on one side, then call again.",
		},
		{
			Code:    CodeUnsupported,
			Meaning: "This host, hypervisor or guest cannot do it.",
			Hint:    "See what this host can do with `mirage doctor` (host_info).",
		},
		{
			Code:    CodeDenied,
			Meaning: "A profile or a file permission forbids it.",
			Hint:    "Ask the owner for access.",
		},
		{
			Code:      CodeApprovalRequired,
			Retryable: true,
			Meaning:   "A person has to approve the call first.",
			Hint:      "Have a person run `mirage approve`, then repeat the call.",
		},
		{
			Code:    CodeLimitExceeded,
			Meaning: "A quota, a stated limit or the host's memory would be exceeded.",
			Hint:    "Ask for less, or free what is in use.",
		},
		{
			Code:    CodeNoSpace,
			Meaning: "The host's or the guest's disk is full.",
			Hint:    "Free some space, for example with `mirage prune` (host_prune).",
		},
		{
			Code:      CodeTimeout,
			Retryable: true,
			Meaning:   "It did not finish in time.",
			Hint:      "Try again, with a longer time-out if there is one.",
		},
		{
			Code:      CodeCancelled,
			Retryable: true,
			Meaning:   "The caller or a person stopped it.",
			Hint:      "Call again to start over.",
		},
		{
			Code:      CodeUnavailable,
			Retryable: true,
			Meaning:   "A server or another host could not be reached.",
			Hint:      "Check the connection and try again.",
		},
		{
			Code:      CodeAgentUnreachable,
			Retryable: true,
			Meaning:   "The agent in the guest does not answer.",
			Hint:      "Read `mirage logs NAME --source console` (vm_logs), or restart the VM.",
		},
		{
			Code:    CodeBootFailed,
			Meaning: "The hypervisor or the guest did not come up.",
			Hint:    "Read `mirage logs NAME --source console` (vm_logs).",
		},
		{
			Code:    CodeStepFailed,
			Meaning: "The command of a step in a build has failed.",
			Hint:    "Correct the step, and build again.",
		},
		{
			Code:    CodeMissingDependency,
			Meaning: "A program or file that Mirage needs is not installed.",
			Hint:    "Run `mirage doctor` (host_info) to see what to install.",
		},
		{
			Code:    CodeCorrupt,
			Meaning: "Stored or downloaded data is damaged.",
			Hint:    "Delete the damaged item and make it again.",
		},
		{
			Code:    CodeInternal,
			Meaning: "A fault in Mirage.",
			Hint:    "Report it with the file that `mirage doctor --report` writes.",
		},
	}
}

// Class returns the documentation of c. A code from a newer release reads as
// CodeInternal.
func (c Code) Class() ErrorClass {
	classes := ErrorClasses()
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

// NewError returns an error of the given class. The format understands %w.
func NewError(code Code, format string, args ...any) *Error {
	cause := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: cause.Error(), Retryable: code.Class().Retryable, cause: cause}
}

// WithHint returns a copy of e that names the next step.
// It is not inlined, since a copy at each of its many calls would make the guest's agent larger.
//
//go:noinline
func (e *Error) WithHint(format string, args ...any) *Error {
	hinted := *e
	hinted.Hint = fmt.Sprintf(format, args...)
	return &hinted
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }
