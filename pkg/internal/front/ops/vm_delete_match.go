package ops

import (
	"context"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// findMatches returns the kept VMs that the caller may know of and whose names match a glob.
// The VM of a run ends with its command, and no glob cuts that short.
func findMatches(c *Call, glob string) ([]*store.VM, error) {
	if _, err := path.Match(glob, ""); err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "%.80q is not a glob", glob).
			WithHint("Use * for any text, ? for one character and [1-3] for one of several.")
	}
	var matches []*store.VM
	for _, v := range c.VisibleVMs() {
		isMatch, _ := path.Match(strings.ToLower(glob), strings.ToLower(v.Name))
		if isMatch && v.Role == store.Kept {
			matches = append(matches, v)
		}
	}
	if len(matches) == 0 {
		return nil, errdefs.New(api.CodeNotFound, "no VM matches %.80q", glob).
			WithHint("See them with `mirage ls` (vm_list).")
	}
	return matches, nil
}

// deleteMatches tries every VM of the plan, a few at a time. It fails only if all do.
func deleteMatches(ctx context.Context, c *Call, plan deletePlan) (api.DeleteResult, error) {
	results := make([]api.DeleteResult, len(plan.vms))
	failures := make([]error, len(plan.vms))
	freed := forecastTogether(c, plan.vms)
	var deletions errgroup.Group
	deletions.SetLimit(8)
	for i, ref := range plan.vms {
		deletions.Go(func() error {
			defer panics.Recover(&failures[i])
			results[i], failures[i] = deleteOne(ctx, c, plan, ref)
			return nil
		})
	}
	_ = deletions.Wait() // failures has the errors

	all := api.DeleteResult{DryRun: plan.args.DryRun}
	for i, result := range results {
		if failures[i] != nil {
			failed := api.FailedVM{Name: plan.vms[i].name, Error: describeError(errdefs.From(failures[i]))}
			all.Failed = append(all.Failed, failed)
			continue
		}
		result.Bytes = freed[i]
		all.VMs = append(all.VMs, result.RemovedVM)
		all.Bytes += result.Bytes
		all.RecoverableUntil = result.RecoverableUntil
	}
	if len(all.VMs) > 0 {
		return all, nil
	}
	err := failures[0]
	for _, failure := range failures[1:] {
		err = fmt.Errorf("%w\n%w", err, failure)
	}
	return api.DeleteResult{}, err
}

// forecastTogether returns the bytes that each VM frees if all of them go. What only they share,
// as forks do, counts for the last.
func forecastTogether(c *Call, refs []vmRef) []int64 {
	freed := make([]int64, len(refs))
	forecast := c.Home.Forecast()
	for i, ref := range refs {
		if v, err := ref.load(c); err == nil {
			freed[i] = forecast.OfVM(v)
		}
	}
	return freed
}
