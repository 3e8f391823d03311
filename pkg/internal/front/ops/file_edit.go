package ops

import (
	"context"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func init() {
	register(api.FileEdit, &definition[api.FileEditArgs, vmPlan[api.FileEditArgs], api.FileEditResult]{
		facts: op.Facts{
			Title: "Edit a file in a VM",
			Description: "Replace exact text in a file of a running VM. The text must occur exactly " +
				"once, unless replace_all is set; otherwise nothing changes. Copy it from file_read or " +
				"file_search. The file keeps its encoding, line ends and mode. To replace a whole file, " +
				"use file_write. Returns the number of replacements and the line of the first.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.FileRead, api.FileWrite),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
		},
		resolve: resolveFileEdit,
		run:     runFileEdit,
	})
}

func resolveFileEdit(
	_ context.Context, c *Call, args *api.FileEditArgs,
) (vmPlan[api.FileEditArgs], error) {
	return planInGuest(c, args, &args.Name)
}

func runFileEdit(
	ctx context.Context, c *Call, plan vmPlan[api.FileEditArgs],
) (api.FileEditResult, error) {
	args := plan.args
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.FileEditResult, error) {
		if err := checkAgentCanEdit(ctx, guest, args); err != nil {
			return api.FileEditResult{}, err
		}
		request := wire.EditFile{Path: args.Path, Old: args.OldText, New: args.NewText, All: args.ReplaceAll}
		edited, err := guest.EditFile(ctx, request)
		return api.FileEditResult(edited), err
	})
}

// checkAgentCanEdit keeps an older agent, as a saved memory may hold, to the files
// that it does not corrupt: those that begin as UTF-8 text.
func checkAgentCanEdit(ctx context.Context, guest *machine.Guest, in api.FileEditArgs) error {
	head, err := guest.ReadFile(ctx, wire.ReadFile{Path: in.Path, Limit: pageBytes})
	if err != nil || head.KnowsEncodings {
		return err
	}
	text := textfile.UTF8.TrimPartialEnd(head.Data)
	if utf8.Valid(text) && !textfile.IsBinary(text) {
		return nil
	}
	return errdefs.New(api.CodeUnsupported,
		"%s is not UTF-8 text, which is all that this VM's agent can edit", escape.Name(head.Path)).
		WithHint(oldAgentHint)
}
