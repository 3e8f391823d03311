package workspace

import (
	"context"
	"fmt"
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
	effective, err := m.plan(changes)
	if err != nil {
		return Outcome{}, err
	}

	outcome := m.outcome(effective)
	outcome.Notices = survey.notices()
	if ignored := without(survey.withheld, survey.credentials, w.isLeftOut); len(ignored) > 0 {
		const format = "The host ignores these files, so the guest keeps them as they are: %s."
		outcome.Notices = append(outcome.Notices, notice.Remark(fmt.Sprintf(format, op.EnumerateQuoted(ignored))))
	}
	if options.DryRun {
		return outcome, nil
	}
	if err := w.editGuest(ctx, agent, m.steps); err != nil {
		return Outcome{}, err
	}

	// The files have changed by now, so the base must follow even if Git cannot.
	sent, err := gitbridge.Update(ctx, w.gitPlaceOf(agent, survey), w.base.Git)
	if err != nil {
		sent.Fingerprint = w.base.Git
		sent.Notices = []string{"The guest has the host's files, but not its new commits: " + err.Error() + "."}
	}
	outcome.Notices = append(outcome.Notices, sent.Notices...)
	survey.present.Git = sent.Fingerprint
	if len(changes) == 0 && !survey.restamped && w.base.sameSurroundings(survey.present) {
		return outcome, nil
	}
	return outcome, w.saveBase(v, survey.present)
}

// without returns the paths that are neither among others nor left out.
func without(paths, others []string, isLeftOut func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return slices.Contains(others, path) || isLeftOut(path)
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
