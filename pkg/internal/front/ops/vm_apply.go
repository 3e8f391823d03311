package ops

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMApply, &definition[api.ApplyArgs, *applyPlan, api.ApplyResult]{
		facts: op.Facts{
			Title: "Bring a workspace's changes home",
			Description: "Merge the changes that vm_diff shows into the host's folder. The host's own " +
				"edits are kept. If both changed the same lines, nothing changes and the error names the " +
				"files. A second call brings only what is new. Protected files, such as editor settings, " +
				"are left out and named. A person may be asked first.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.FileCopy, api.FileRead),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.KeepsReplacedState,
			Route:      op.ToOwner,
			Overwrites: true,
		},
		resolve: resolveApply,
		run:     runApply,
		relay:   relayUnsupported[api.ApplyArgs],
	})
}

// applyPlan is a pointer in its definition, since its review adds to it.
type applyPlan struct {
	op.Needs
	args   api.ApplyArgs
	source changeSource
	// reviewed is the digest of the changes or the branch that a person was asked about, if one was.
	reviewed string
}

func resolveApply(_ context.Context, c *Call, args *api.ApplyArgs) (*applyPlan, error) {
	plan := &applyPlan{}
	if err := checkApply(*args); err != nil {
		return plan, err
	}
	var err error
	if args.Undo {
		plan.source, err = resolveUndo(c, &plan.Needs, args)
	} else {
		plan.source, err = resolveChanges(c, &plan.Needs, &args.Name, args.Paths)
	}
	if err != nil {
		return plan, err
	}
	plan.args = *args
	if err := plan.checkSource(); err != nil {
		return plan, err
	}

	plan.Review = func(ctx context.Context) (op.Review, error) {
		return withSource(ctx, c, plan.source, func(source openedSource) (op.Review, error) {
			return plan.review(ctx, c, source)
		})
	}
	folder := plan.source.record.Host
	if args.DryRun {
		plan.WorkspaceReads = []string{folder}
		return plan, nil
	}
	plan.WorkspaceWrites = []string{folder}
	plan.TrashesState = !args.Undo
	if len(args.Writable) > 0 {
		plan.AddRisks(op.WritableRisk("an apply", folder, args.Writable))
	}
	return plan, nil
}

func checkApply(args api.ApplyArgs) error {
	isAboutFiles := len(args.Paths) > 0 || len(args.Writable) > 0 || args.Force || args.Undo || args.Expect != ""
	if args.Branch != "" && isAboutFiles {
		return errdefs.New(api.CodeInvalidArgument, "a branch gets the guest's commits as they are").
			WithHint("Leave out the paths, --force (force), --undo (undo), --expect (expect) " +
				"and --writable (writable).")
	}
	if args.Undo && (len(args.Writable) > 0 || args.Expect != "") {
		return errdefs.New(api.CodeInvalidArgument, "an undo writes only what the host had").
			WithHint("Leave out --expect (expect) and --writable (writable).")
	}
	return protect.CheckGlobs(args.Writable)
}

func (p *applyPlan) checkSource() error {
	item := p.source.item
	switch {
	case item == nil:
	case p.args.Branch != "":
		return errdefs.New(api.CodeUnsupported, "kept changes have the files of a workspace, and not its commits").
			WithHint("Apply the files, or do the work in a VM of `mirage create` (vm_create).")
	case item.Kind == store.AppliedChanges && !p.args.Undo:
		return errdefs.New(api.CodeInvalidArgument, "%s has what an apply overwrote", item.ID).
			WithHint("To bring that back, add --undo (undo).")
	}
	return nil
}

func runApply(ctx context.Context, c *Call, plan *applyPlan) (api.ApplyResult, error) {
	if plan.args.Undo {
		return runUndo(ctx, c, plan)
	}
	return withSource(ctx, c, plan.source, func(source openedSource) (api.ApplyResult, error) {
		if plan.args.Branch != "" {
			return applyBranch(ctx, c, source, plan)
		}
		changes, err := source.changes(ctx)
		if err != nil {
			return api.ApplyResult{}, err
		}
		outcome, err := plan.merge(ctx, c, source, changes, plan.args.DryRun)
		if err != nil {
			return api.ApplyResult{}, err
		}
		result, err := describeApply(c, plan, outcome)
		if err == nil && len(plan.args.Paths) > 0 && outcome.Len() == 0 && len(outcome.Skipped) > 0 {
			return result, errdefs.New(api.CodeDenied, "none of the named changes may be written").
				WithHint("%s", strings.Join(result.Notices, " "))
		}
		return result, err
	})
}

func (p *applyPlan) merge(
	ctx context.Context, c *Call, source openedSource, changes workspace.Changes, dryRun bool,
) (workspace.Outcome, error) {
	digest := changes.Digest()
	for _, expected := range []string{p.args.Expect, p.reviewed} {
		if err := checkDigest(digest, expected); err != nil {
			return workspace.Outcome{}, err
		}
	}
	options := workspace.ApplyOptions{
		DryRun:   dryRun,
		Force:    p.args.Force,
		Writable: p.args.Writable,
		Source:   source.origin(),
	}
	if !source.isFrozen() {
		options.VM = source.vm
	}
	// If a power cut took these changes from the guest after the base had got them, its next diff
	// would take them back.
	if options.VM != nil && !isPoweredOff(options.VM) && !dryRun && changes.Len() > 0 {
		if err := source.agent.Sync(ctx); err != nil {
			return workspace.Outcome{}, err
		}
	}
	if err := checkSteady(c, source.record.Host); err != nil {
		return workspace.Outcome{}, err
	}
	if p.args.Undo {
		return source.Undo(ctx, *source.item, source.paths, options)
	}
	// Whoever names a path wants it, even again.
	if source.isFrozen() && len(source.paths) == 0 {
		var err error
		changes, err = source.NotAppliedYet(changes, options.Source)
		if err != nil {
			return workspace.Outcome{}, err
		}
	}
	return source.Apply(ctx, changes, options)
}

func describeApply(c *Call, plan *applyPlan, outcome workspace.Outcome) (api.ApplyResult, error) {
	merged, err := describeMerge(c, plan.source.record.Host, outcome, plan.args.DryRun)
	result := api.ApplyResult{MergeResult: merged, UndoID: outcome.UndoID}
	if !plan.args.DryRun {
		for _, path := range outcome.Written {
			result.Written = append(result.Written, filepath.Join(result.Folder, path))
		}
	}
	var globs []string
	for i, skip := range firstListed(c, outcome.Skipped) {
		result.Skipped = append(result.Skipped, api.SkippedFile{Path: skip.Path, Reason: skip.Reason})
		if i < maxQuotedRules {
			result.Notices = append(result.Notices, fmt.Sprintf("Left out %.300q: %s.", skip.Path, skip.Reason))
		}
		if skip.Glob != "" {
			globs = addHintedGlob(globs, skip.Glob)
		}
	}
	if more := len(outcome.Skipped) - maxQuotedRules; more > 0 {
		result.Notices = append(result.Notices, fmt.Sprintf("Left out %d more.", more))
	}
	if len(globs) > 0 {
		result.Notices = append(result.Notices,
			"To apply what is protected too, add "+protect.WritableFlags(globs...)+".")
	}
	if len(outcome.Overruled) == 0 && outcome.UndoID != "" && !plan.args.Undo {
		result.Notices = append(result.Notices, notice.Remark(fmt.Sprintf(
			"`mirage apply %s --undo` (vm_apply with name: %[1]s and undo) takes this back.", plan.args.Name)))
	}
	if len(outcome.Overruled) > 0 && outcome.UndoID != "" {
		result.Notices = append(result.Notices, fmt.Sprintf(
			"Some of the host's edits were dropped. `mirage apply %s --undo` (vm_apply with undo) brings them back.",
			outcome.UndoID))
	}
	return result, err
}
