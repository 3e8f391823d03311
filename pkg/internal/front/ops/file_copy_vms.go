package ops

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This file has the copy from one VM to another, which passes through no file of the host.

// resolveCopyBetweenVMs leaves Needs.Config unset, so that the gate judges the settings of both.
func resolveCopyBetweenVMs(c *Call, args *api.FileCopyArgs) (fileCopyPlan, error) {
	var plan fileCopyPlan
	files, from, err := findFiles(c, &plan.Needs, &args.Name, args.Snapshot)
	if err != nil {
		return plan, err
	}
	to, err := c.findVM(args.ToVM)
	if err != nil {
		return plan, err
	}
	args.ToVM = to.Name
	switch {
	case to.ID != from.ID:
		plan.AddVM(to)
	case args.Snapshot == "":
		return plan, errdefs.New(api.CodeInvalidArgument, "both sides of the copy are in %s", to.Name).
			WithHint("Copy within a VM with `mirage exec %s -- cp -a SOURCE TARGET` (vm_exec).", to.Name)
	}
	plan.ImplyOn(from.Name, api.FileRead)
	if files.wakes(from) {
		plan.ImplyOn(from.Name, api.VMStart)
	}
	plan.ImplyOn(to.Name, api.FileWrite)
	if to.Status.State == api.StateSuspended {
		plan.ImplyOn(to.Name, api.VMStart)
	}
	plan.files = files
	plan.to = refTo(to)
	plan.args = *args
	return plan, nil
}

func copyBetweenVMs(ctx context.Context, c *Call, plan fileCopyPlan) (api.CopyResult, error) {
	// A mistyped snapshot must not cost the target a checkpoint, which could be the one that was meant.
	if err := plan.files.checkSnapshot(c); err != nil {
		return api.CopyResult{}, err
	}
	// The target comes first, so that no helper VM starts for a copy that has nowhere to go.
	return withGuest(ctx, c, plan.to, func(to *machine.Guest) (api.CopyResult, error) {
		return withFiles(ctx, c, plan.files, func(from guestFiles) (api.CopyResult, error) {
			if err := from.checkOutsideVolumes(plan.args.GuestPath); err != nil {
				return api.CopyResult{}, err
			}
			source, err := findFilteredSource(ctx, from.Client, plan.args)
			if err != nil {
				return api.CopyResult{}, from.explainMiss(plan.args.GuestPath, err)
			}
			target := wire.Unpack{Path: plan.args.ToPath, Name: source.name()}
			pack := func(w io.Writer) (archive.Report, error) { return source.pack(ctx, w) }
			landing, report, err := to.Unpack(ctx, wire.CallUnpackForeign, target, pack)
			result := newCopyResult(plan.args.GuestPath, landing, report)
			result.Notices = append(result.Notices, from.explainAbsentMount(plan.args.GuestPath)...)
			return result, from.explainMiss(plan.args.GuestPath, err)
		})
	})
}

// relayCopyBetweenVMs leaves all of the copy to the host of the source.
func relayCopyBetweenVMs(ctx context.Context, r Relay, args api.FileCopyArgs) (op.Result, error) {
	result, err := r.Host.Call(ctx, r.Request)
	if errdefs.Is(err, api.CodeNotFound) {
		cause := errdefs.From(err)
		return result, cause.WithHint("%s In a fleet, %s has to be on the host of %s. "+
			"Otherwise copy out and then in.", cause.Hint, args.ToVM, args.Name)
	}
	return result, err
}
