package workspace

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace/gitbridge"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// SyncOptions are the choices of a sync.
type SyncOptions struct{ DryRun, Force bool }

// Sync merges the host's changes into the guest's folder, all or none, and then brings the
// host's commits. The caller has the VM's turn.
func (w *Workspace) Sync(
	ctx context.Context, agent *agentclient.Client, v *store.VM, options SyncOptions,
) (Outcome, error) {
	survey, err := w.Survey(ctx)
	if err != nil {
		return Outcome{}, err
	}
	changes, err := pairRenames(slices.Collect(differences(w.base.files, survey.present.files)))
	if err != nil {
		return Outcome{}, err
	}
	m := &merger{scratch: w.scratch, found: map[string]file{}, force: options.Force, sides: sides{
		ours:   "the guest",
		theirs: "the host",
		advice: "Make those files agree on one side, or take the host's lines with --force (force).",
	}}
	if err := w.readGuest(ctx, agent, pathsOf(changes), func(f file) { m.found[f.Path] = f }); err != nil {
		return Outcome{}, err
	}
	outcome, err := m.plan(changes)
	if err != nil {
		return Outcome{}, err
	}
	// The first copy has said all this already.
	for _, text := range survey.notices() {
		outcome.Notices = append(outcome.Notices, notice.Remark(text))
	}
	if ignored := w.ignoredByNow(survey); len(ignored) > 0 {
		const format = "The host ignores these files, so the guest keeps them as they are: %s."
		outcome.Notices = append(outcome.Notices, notice.Remark(fmt.Sprintf(format, op.EnumerateQuoted(ignored))))
	}
	if options.DryRun {
		return outcome, nil
	}
	if len(changes) > 0 || survey.restamped || !w.base.sameSurroundings(survey.present) {
		if err := w.sendFiles(ctx, agent, v, m.steps, survey.present); err != nil {
			return Outcome{}, err
		}
	}
	notices, err := w.sendCommits(ctx, agent, v, survey)
	outcome.Notices = append(outcome.Notices, notices...)
	return outcome, err
}

// sendFiles edits the guest's folder, and moves the base to next. It stores that base first, so
// that a full disk on the host ends the sync before the guest has changed.
func (w *Workspace) sendFiles(
	ctx context.Context, agent *agentclient.Client, v *store.VM, steps []change, next base,
) error {
	staged, err := w.stageBase(next)
	if err != nil {
		return err
	}
	if err := w.editGuest(ctx, agent, steps); err != nil {
		return err
	}
	return w.commitBase(v, staged)
}

// sendCommits only gives a notice if Git fails, since the guest has its files by now.
func (w *Workspace) sendCommits(
	ctx context.Context, agent *agentclient.Client, v *store.VM, survey *Survey,
) (notices []string, err error) {
	// Git maps its packs, which would come on top of what the survey has left behind.
	if survey.Len() >= manyFiles {
		debug.FreeOSMemory()
	}
	sent, err := gitbridge.Update(ctx, w.gitPlaceOf(agent, survey), w.base.Git)
	if err != nil {
		return []string{fmt.Sprintf("The guest has the host's files, but not its new commits: %v.", err)}, nil
	}
	if sent.Fingerprint == w.base.Git {
		return sent.Notices, nil
	}
	next := w.base
	next.Git = sent.Fingerprint
	return sent.Notices, w.saveBase(v, next)
}

// ignoredByNow returns the withheld files that an ignore rule has left out.
func (w *Workspace) ignoredByNow(survey *Survey) []string {
	return slices.DeleteFunc(slices.Clone(survey.withheld), func(path string) bool {
		return slices.Contains(survey.credentials, path) || w.isLeftOut(path)
	})
}

func (w *Workspace) gitPlaceOf(agent *agentclient.Client, survey *Survey) gitbridge.Place {
	place := w.GitPlace(agent)
	place.Nested = survey.nested
	return place
}

func (w *Workspace) editGuest(ctx context.Context, agent *agentclient.Client, steps []change) error {
	if len(steps) == 0 {
		return nil
	}
	request := wire.EditWorkspace{Dir: w.Record.Guest, ID: vm.NewID()}
	return agent.EditWorkspace(ctx, request, func(encoder *manifest.Encoder) error {
		for _, step := range steps {
			if err := encoder.Put(step.old.Entry); err != nil {
				return err
			}
			if err := step.new.put(encoder); err != nil {
				return err
			}
		}
		return nil
	})
}
