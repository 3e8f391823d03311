package ops

import (
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func summarize(v *store.VM) api.VMSummary {
	return api.VMSummary{
		Name:     v.Name,
		ID:       v.ID,
		State:    v.Status.State,
		Reason:   v.Status.Reason,
		Source:   v.Source,
		OS:       v.Config.OS,
		Arch:     v.Config.Arch,
		CPUs:     v.Config.CPUs,
		MemoryMB: v.Config.MemoryMB,
		DiskMB:   v.Config.DiskMB,
		Net:      v.Config.Network.Mode,
		Created:  v.Created,
		Expires:  v.Lifetime.Deadline(),
	}
}

// vmResult is the result of a call that has changed a VM.
func vmResult(v *store.VM, notices ...string) api.VMResult {
	return api.VMResult{VMSummary: summarize(v), Notices: notices}
}

// startedResult is vmResult with what the supervisor said of the start.
func startedResult(v *store.VM, notices ...string) api.VMResult {
	return vmResult(v, slices.Concat(notices, v.Status.Notices, closedForwardNotices(v))...)
}

// unsyncedNotices speaks up when a disk was taken from a guest that had not flushed its caches.
func unsyncedNotices(files vm.Files) []string {
	if files.Unsynced {
		return []string{vm.UnsyncedSaveNotice}
	}
	return nil
}

// describeError puts an error's code, cause and next step in one text, for a result.
func describeError(e *api.Error) string {
	return fmt.Sprintf("%s: %s. %s", e.Code, hint.Verbatim(e.Message), e.Hint)
}
