package ops

import (
	"bytes"
	"context"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileWatch, &definition[api.FileWatchArgs, vmPlan[api.FileWatchArgs], struct{}]{
		facts: op.Facts{
			Title:       "Watch a folder in a VM",
			Description: "Stream the changes in a folder of a running VM, until the call is cancelled.",
			Toolset:     op.PeopleOnly,
			Effect:      op.Read,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesGuest,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			JudgedAs:    api.FileList.Name(),
		},
		resolve: resolveFileWatch,
		run:     runFileWatch,
	})
}

func resolveFileWatch(_ context.Context, c *Call, args *api.FileWatchArgs) (vmPlan[api.FileWatchArgs], error) {
	if !c.Streams.TakesOutput() {
		return vmPlan[api.FileWatchArgs]{}, errdefs.New(api.CodeInvalidArgument, "a watch needs a stream of output")
	}
	plan, err := planInGuest(c, args, &args.Name)
	listing := api.FileListArgs{Path: args.Path, Recursive: args.Recursive, FileUserArg: args.FileUserArg}
	op.AddCall(&plan.Needs, api.FileList, listing)
	return plan, err
}

func runFileWatch(ctx context.Context, c *Call, plan vmPlan[api.FileWatchArgs]) (struct{}, error) {
	args := plan.args
	request := wire.Watch{Path: args.Path, User: args.User, Recursive: args.Recursive, Detailed: args.Details}
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		return struct{}{}, guest.Watch(ctx, request, c.Streams.Stdin, func(changes wire.Changes) error {
			return writeFileEvents(c.Streams.Stdout, changes)
		})
	})
}

var fileEventTypes = [...]api.FileEventType{
	wire.Created:           api.FileCreated,
	wire.Written:           api.FileWritten,
	wire.Removed:           api.FileRemoved,
	wire.MovedAway:         api.FileMovedAway,
	wire.AttributesChanged: api.FileAttributesChanged,
}

func writeFileEvents(w io.Writer, changes wire.Changes) error {
	var lines bytes.Buffer
	add := func(event api.FileEvent) {
		lines.Write(op.Encode(event))
		lines.WriteByte('\n')
	}
	for _, change := range changes.Changes {
		event := api.FileEvent{Type: fileEventTypes[change.Kind], Path: change.Path}
		if change.File != nil {
			event.Details = new(detailsOf(*change.File))
		}
		add(event)
	}
	if changes.Synced {
		add(api.FileEvent{Type: api.FileSynced})
	}
	_, err := lines.WriteTo(w)
	return err
}
