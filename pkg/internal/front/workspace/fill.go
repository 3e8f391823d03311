package workspace

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace/gitbridge"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Fill gives a VM that nobody uses yet the files and the repositories of a survey, and makes
// those its base. A guest that has the workspace's base already gets only the differences.
func (w *Workspace) Fill(
	ctx context.Context, agent *agentclient.Client, v *store.VM, survey *Survey,
) (notices []string, err error) {
	notices = survey.notices()
	isNew := w.Record.Base == ""
	changes := differences(w.base.files, survey.present.files)
	count, size := measure(changes)
	if isNew {
		ofImage, err := w.fillNew(ctx, agent, survey, size)
		if err != nil {
			return nil, err
		}
		notices = append(notices, ofImage...)
	} else if count > 0 {
		if _, err := w.put(ctx, agent, "", changes, size); err != nil {
			return nil, err
		}
	}

	sent, err := gitbridge.Send(ctx, w.gitPlaceOf(agent, survey), w.base.Git)
	if err != nil {
		return nil, err
	}
	notices = append(notices, sent.Notices...)
	survey.present.Git = sent.Fingerprint
	if !isNew && count == 0 && w.base.sameSurroundings(survey.present) {
		return notices, nil
	}
	return notices, w.saveBase(v, survey.present)
}

// IsNearBase reports whether a guest that has the base is a good start for the survey's files.
// It is not if it has a file that is left out by now, or a Git object that has been withdrawn,
// since its disk would not forget those.
func (w *Workspace) IsNearBase(ctx context.Context, survey *Survey) bool {
	const (
		fewFiles = 200
		fewBytes = 16 << 20
	)
	count, size := measure(differences(w.base.files, survey.present.files))
	if count > max(fewFiles, len(w.base.files)/10) || size > fewBytes {
		return false
	}
	return len(survey.withheld) == 0 && !gitbridge.HoldsWithdrawn(ctx, w.gitPlaceOf(nil, survey), w.base.Git)
}

func measure(changes iter.Seq[change]) (count int, size int64) {
	for c := range changes {
		count++
		size += c.new.Size
	}
	return count, size
}

// fillNew sends every file. Whatever else the image has in the folder is deleted unless it is
// ignored, since a diff would take it for the guest's work.
func (w *Workspace) fillNew(
	ctx context.Context, agent *agentclient.Client, survey *Survey, size int64,
) (notices []string, err error) {
	filled, err := w.put(ctx, agent, w.GuestCache, differences(nil, survey.present.files), size)
	if err != nil || filled.WasEmpty {
		return nil, err
	}
	isExtra := func(path string, _ bool) bool { return survey.present.find(path).Kind == manifest.Absent }
	extras, err := w.scanGuest(ctx, agent, survey.present, isExtra)
	if err != nil || len(extras) == 0 {
		return nil, err
	}
	var deletions []change
	for _, path := range extras {
		deletions = append(deletions, change{new: absent(path)})
	}
	_, err = w.put(ctx, agent, "", slices.Values(deletions), 0)
	const format = "The workspace takes the place of what the VM's source had in %s: %s."
	return []string{fmt.Sprintf(format, w.Record.Guest, op.EnumerateQuoted(extras))}, err
}

func (w *Workspace) put(
	ctx context.Context, agent *agentclient.Client, cache string, changes iter.Seq[change], size int64,
) (wire.WorkspaceFilled, error) {
	step := progress.Begin(ctx, "Copying "+w.Record.Host, size)
	defer step.End()
	request := wire.FillWorkspace{Dir: w.Record.Guest, Cache: cache}
	return agent.FillWorkspace(ctx, request, func(encoder *manifest.Encoder) error {
		for c := range changes {
			if err := c.new.put(encoder); err != nil {
				return err
			}
			step.Add(c.new.Size)
		}
		return nil
	})
}
