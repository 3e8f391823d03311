package fileserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// Refusal is one line of a VM's log of mounts. The guest sees only an error number,
// so this is how a command's result can say what was refused.
type Refusal struct {
	Time time.Time `json:"time"`
	// Mount is the mount's path in the guest, and Path the file's below it.
	Mount  string `json:"mount"`
	Path   string `json:"path"`
	Reason string `json:"reason"`
	// Writable is the glob that would lift the refusal, if one would.
	Writable string `json:"writable,omitempty"`
}

// explain logs a refusal that needs explaining, and returns the error for the guest.
func (s *Server) explain(request remotefs.Request, err error) error {
	refusal := Refusal{Time: time.Now().UTC(), Mount: s.mount.Guest}
	if protected, ok := errors.AsType[*protect.Refusal](err); ok {
		refusal.Path = protected.Path
		refusal.Reason = protected.Reason
		refusal.Writable = protected.Glob
		s.log(refusal)
		return unix.EPERM
	}
	if guarded, ok := errors.AsType[*credentialRefusal](err); ok {
		refusal.Path = guarded.path
		refusal.Reason = guarded.reason
		s.log(refusal)
		return unix.EACCES
	}
	if request.Has(remotefs.Unawaited) {
		refusal.Path = request.Path
		refusal.Reason = "incomplete, since a write that had seemed to succeed failed on the host: " +
			err.Error()
		s.log(refusal)
	}
	return err
}

// credentialRefusal is the error for a change that would replace or uncover a credential.
type credentialRefusal struct{ path, reason string }

func (c *credentialRefusal) Error() string { return c.path + " is " + c.reason }

func (s *Server) log(refusal Refusal) {
	line, _ := json.Marshal(refusal) // plain data
	_, _ = s.refusals.Write(append(line, '\n'))
}

// Refusals returns the first refusal of each file since a time, from the log in dir.
func Refusals(dir string, since time.Time) []Refusal {
	var refusals []Refusal
	for line := range bytes.Lines(vmlog.Recent(vmlog.Path(dir, vmlog.Mounts), since)) {
		var refusal Refusal
		if json.Unmarshal(line, &refusal) != nil || refusal.Time.Before(since) {
			continue
		}
		repeats := func(seen Refusal) bool {
			return seen.Mount == refusal.Mount && seen.Path == refusal.Path
		}
		if !slices.ContainsFunc(refusals, repeats) {
			refusals = append(refusals, refusal)
		}
	}
	return refusals
}
