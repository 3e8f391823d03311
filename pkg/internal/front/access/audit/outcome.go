package audit

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// These bound a list of host paths in one entry.
const (
	maxPaths     = 1000
	maxPathBytes = 64 << 10
)

// reported has the members of a result that mean the same in every operation.
type reported struct {
	ExitCode *int `json:"exit_code"`
	reportedVM
	VMs    []reportedVM   `json:"vms"`
	Failed []api.FailedVM `json:"failed"`
}

type reportedVM struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// addResult notes what a call that has succeeded says of itself.
func (e *Entry) addResult(needs op.Needs, result op.Result) {
	var members reported
	_ = json.Unmarshal(result.Value, &members) // a member of another type stays empty
	e.ExitCode = members.ExitCode
	e.addNewNames(needs, append(members.VMs, members.reportedVM))
	e.Written = firstPaths(result.Written)
	e.WrittenCount = len(result.Written)

	var failures []string
	for _, failed := range members.Failed {
		failures = append(failures, failed.Name+": "+failed.Error)
	}
	e.Error = scrubMessage(strings.Join(failures, "\n"))
}

// addNewNames notes which VMs have the names that the call has given.
func (e *Entry) addNewNames(needs op.Needs, vms []reportedVM) {
	if needs.Renames {
		if id, found := needs.ID(op.VMTarget, needs.VMs[0]); found {
			vms = []reportedVM{{Name: needs.Creates[0], ID: id}}
		}
	}
	for _, v := range vms {
		if v.ID != "" && slices.Contains(needs.Creates, v.Name) {
			e.Targets = append(e.Targets, op.Target{Kind: op.VMTarget, Name: v.Name, ID: v.ID})
		}
	}
}

// firstPaths returns as many paths as one entry names.
func firstPaths(paths []string) []string {
	size := 0
	for i, path := range paths {
		size += len(path)
		if i == maxPaths || size > maxPathBytes {
			return paths[:i]
		}
	}
	return paths
}

// setError notes why a call has failed.
func (e *Entry) setError(cause error) {
	code := errdefs.From(cause).Code
	message := cause.Error()
	if code == api.CodeStepFailed {
		// The other lines are the step's output, which may show the values of its variables.
		message, _, _ = strings.Cut(message, "\n")
	}
	e.Result = string(code)
	e.Error = scrubMessage(message)
}
