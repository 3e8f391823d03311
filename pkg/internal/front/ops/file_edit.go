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
				"use file_write. Returns the number of replacements and the line of the first, " +
				"or for a miss the nearest match.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.FileRead, api.FileWrite),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Unlisted:   []string{"user"},
		},
		resolve: resolveFileEdit,
		run:     runFileEdit,
		changes: func(plan vmPlan[api.FileEditArgs]) guestChange {
			return guestChange{vm: plan.vm, text: plan.args.Path}
		},
	})
}

func resolveFileEdit(
	_ context.Context, c *Call, args *api.FileEditArgs,
) (vmPlan[api.FileEditArgs], error) {
	if err := checkEdits(*args); err != nil {
		return vmPlan[api.FileEditArgs]{}, err
	}
	return planInGuest(c, args, &args.Name)
}

// maxEditBytes is the most text that several edits have together. It leaves room in a frame
// for the rest of the request.
const maxEditBytes = 3 << 20

func checkEdits(args api.FileEditArgs) error {
	if len(args.Edits) == 0 {
		if args.OldText == "" || args.NewText == nil {
			return errdefs.New(api.CodeInvalidArgument, "an edit needs both old_text and new_text").
				WithHint("old_text cannot be empty, and an empty new_text deletes it. Or give a list in edits.")
		}
		return nil
	}
	if args.OldText != "" || args.ReplaceAll || (args.NewText != nil && *args.NewText != "") {
		return errdefs.New(api.CodeInvalidArgument, "edits was given beside old_text, new_text or replace_all").
			WithHint("Put every edit in edits.")
	}
	size := 0
	for _, edit := range args.Edits {
		size += len(edit.OldText) + len(edit.NewText)
	}
	if size > maxEditBytes {
		return errdefs.New(api.CodeLimitExceeded, "the edits have more than %d MiB of text", maxEditBytes>>20).
			WithHint("Replace the file whole with `mirage file write` (file_write).")
	}
	return nil
}

func runFileEdit(
	ctx context.Context, c *Call, plan vmPlan[api.FileEditArgs],
) (api.FileEditResult, error) {
	args := plan.args
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.FileEditResult, error) {
		if len(args.Edits) > 0 {
			return editSeveral(ctx, guest, args)
		}
		if err := checkAgentCanEdit(ctx, guest, args); err != nil {
			return api.FileEditResult{}, err
		}
		request := wire.EditFile{
			Path: args.Path,
			Old:  args.OldText,
			New:  *args.NewText,
			All:  args.ReplaceAll,
			User: args.User,
		}
		edited, err := guest.EditFile(ctx, request)
		return api.FileEditResult{Path: edited.Path, Replacements: edited.Replacements, Line: edited.Line}, err
	})
}

func editSeveral(ctx context.Context, guest *machine.Guest, args api.FileEditArgs) (api.FileEditResult, error) {
	request := wire.EditSeveral{Path: args.Path, User: args.User}
	for _, edit := range args.Edits {
		request.Edits = append(request.Edits, wire.Edit{Old: edit.OldText, New: edit.NewText, All: edit.ReplaceAll})
	}
	edited, err := guest.EditSeveral(ctx, request)
	if errdefs.Is(err, api.CodeUnsupported) {
		cause := errdefs.From(err)
		return api.FileEditResult{}, cause.WithHint("An older agent takes one edit at a time. %s", cause.Hint)
	}
	if err != nil {
		return api.FileEditResult{}, err
	}
	result := api.FileEditResult{Path: edited.Path, Line: edited.Edits[0].Line}
	for _, outcome := range edited.Edits {
		result.Replacements += outcome.Replacements
		result.Edits = append(result.Edits, api.EditOutcome(outcome))
	}
	return result, nil
}

// checkAgentCanEdit keeps an older agent, as a saved memory may hold, to the files
// that it does not corrupt: those that begin as UTF-8 text.
func checkAgentCanEdit(ctx context.Context, guest *machine.Guest, in api.FileEditArgs) error {
	head, err := guest.ReadFile(ctx, wire.ReadFile{Path: in.Path, Limit: pageBytes, User: in.User})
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
