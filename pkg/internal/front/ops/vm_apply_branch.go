package ops

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace/gitbridge"
)

// This file has the half of vm_apply that brings a guest's commits, and no file.

func applyBranch(ctx context.Context, c *Call, source openedSource, plan *applyPlan) (api.ApplyResult, error) {
	folder := source.record.Host
	if err := checkSteady(c, folder); err != nil {
		return api.ApplyResult{}, err
	}
	branch, err := gitbridge.FetchBranch(ctx, source.GitPlace(source.agent), plan.args.Branch)
	if err != nil {
		return api.ApplyResult{}, err
	}
	defer branch.Close()
	if err := checkDigest(branch.Digest, plan.reviewed); err != nil {
		return api.ApplyResult{}, err
	}
	notices, err := branchNotices(folder, branch)
	if err != nil {
		return api.ApplyResult{}, err
	}
	if !plan.args.DryRun {
		if err := branch.Land(ctx); err != nil {
			return api.ApplyResult{}, err
		}
	}

	described := &api.BranchResult{Name: branch.Name, Head: branch.Head, Count: len(branch.Commits)}
	for _, commit := range firstListed(c, branch.Commits) {
		described.Commits = append(described.Commits, api.Commit(commit))
	}
	var written []string
	if !plan.args.DryRun {
		written = []string{filepath.Join(branch.GitDir, "refs", "heads", branch.Name)}
	}
	merged := api.MergeResult{Folder: folder, Files: []api.FileChange{}, DryRun: plan.args.DryRun, Notices: notices}
	return api.ApplyResult{MergeResult: merged, Branch: described, Written: written}, nil
}

// branchNotices says what a checkout of the branch would bring that an apply would not.
func branchNotices(folder string, branch *gitbridge.Branch) (notices []string, err error) {
	guard, err := protect.New(folder, nil)
	if err != nil {
		return nil, err
	}
	var protected []string
	for _, path := range branch.ChangedPaths {
		_, verdict := guard.Write(filepath.Join(folder, path))
		if _, isRefused := errors.AsType[*protect.Refusal](verdict); isRefused {
			protected = append(protected, path)
		}
	}
	if len(protected) > 0 {
		notices = append(notices, fmt.Sprintf("The commits change files that programs on the host run or obey: %s. "+
			"Read them before you check the branch out.", op.EnumerateQuoted(protected)))
	}
	if len(branch.MissingSubmodules) > 0 {
		notices = append(notices, fmt.Sprintf("The commits point these submodules at commits that the host lacks: %s.",
			op.EnumerateQuoted(branch.MissingSubmodules)))
	}
	return notices, nil
}
