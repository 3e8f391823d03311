package ops

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.FileSession, &definition[api.FileSessionArgs, vmPlan[api.FileSessionArgs], struct{}]{
		facts: op.Facts{
			Title:       "Use a VM's files",
			Description: "Carry a session of POSIX file calls to a VM, as one of its users, for a client of SFTP.",
			Toolset:     op.PeopleOnly,
			Effect:      op.Change,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesGuest,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			// Like a command, it acts as any user.
			JudgedAs: api.VMExec.Name(),
		},
		resolve: resolveFileSession,
		run:     runFileSession,
		changes: changeOfFileSession,
	})
}

func resolveFileSession(
	_ context.Context, c *Call, args *api.FileSessionArgs,
) (vmPlan[api.FileSessionArgs], error) {
	if !c.Streams.HasInput() || !c.Streams.TakesOutput() {
		return vmPlan[api.FileSessionArgs]{}, errdefs.New(api.CodeInvalidArgument, "a file session needs streams")
	}
	plan, err := planInGuest(c, args, &args.Name)
	// The gate does not see the requests, so a rule that denies any file tool denies the session.
	plan.Imply(api.FileRead, api.FileList, api.FileSearch, api.FileWrite, api.FileEdit, api.FileDelete, api.FileCopy)
	return plan, err
}

// changeOfFileSession counts every session as a change, since none says beforehand whether it will write.
func changeOfFileSession(plan vmPlan[api.FileSessionArgs]) guestChange {
	return guestChange{vm: plan.vm}
}

// runFileSession passes on the frames of wire.CallFileSession. The face checks the replies.
func runFileSession(ctx context.Context, c *Call, plan vmPlan[api.FileSessionArgs]) (struct{}, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		streams := struct {
			io.Reader
			io.Writer
		}{c.Streams.Stdin, c.Streams.Stdout}
		return struct{}{}, guest.RelayFileSession(ctx, plan.args.User, streams)
	})
}
