package api

import (
	"encoding/json"
	"time"
)

// ApprovalAnswer is a person's answer to a request for approval.
const ApprovalAnswer Operation[ApproveArgs, Approval] = "approval_answer"

// ApproveArgs are a person's answer to one request.
type ApproveArgs struct {
	ID      string `json:"id" holds:"text"`
	Granted bool   `json:"granted"`
}

// ApprovalState is where a request for approval stands.
type ApprovalState string

// The states.
const (
	ApprovalPending ApprovalState = "pending"
	ApprovalGranted ApprovalState = "granted"
	ApprovalRefused ApprovalState = "refused"
)

// Approval is the request for one call that a profile wants a person to see.
type Approval struct {
	Format  int             `json:"format"`
	ID      string          `json:"id"`
	State   ApprovalState   `json:"state"`
	Expires time.Time       `json:"expires"`
	Caller  string          `json:"caller"`
	Op      string          `json:"op"`
	Args    json.RawMessage `json:"args"`
	// Grants say in plain sentences what the person would be granting.
	Grants []string `json:"grants"`
	// Lasting has the keys of the grants that go on after the call.
	Lasting []string `json:"lasting,omitempty"`
	// Digest binds the request to the caller, the arguments and all they resolved to.
	Digest string `json:"digest"`
	// Page is the id of the viewer's page that asks, if one does.
	Page string `json:"page,omitempty"`
	// HostOnly says that the caller's own client may not bring the answer.
	HostOnly bool `json:"host_only,omitempty"`
	// Review is set if the arguments do not say what the call would write.
	Review *ApprovalReview `json:"review,omitempty"`
}

// ApprovalReview describes the changes that a call would write.
type ApprovalReview struct {
	// Digest binds the request to exactly those changes.
	Digest string `json:"digest"`
	// Summary has a few lines, such as the changed files.
	Summary string `json:"summary"`
	// ChangesID names the changes, and DiffCommand prints their patch. Both may be empty.
	ChangesID   string `json:"changes_id,omitempty"`
	DiffCommand string `json:"diff_command,omitempty"`
	// DiffersFrom is the id of a granted request for the same call, with other changes.
	DiffersFrom string `json:"differs_from,omitempty"`
}
