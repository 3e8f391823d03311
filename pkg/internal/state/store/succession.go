package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// One VM takes another's place in two commits: the old one goes to the trash, and the heir's
// record changes. A Succession is written down before the first, so that the next command can
// make the second if the process is killed between them.

// Succession is what passes from a VM to its heir.
type Succession struct {
	Format int    `json:"format"`
	OldID  string `json:"old_id"`
	HeirID string `json:"heir_id"`

	Name        string       `json:"name"`
	Source      string       `json:"source,omitempty"`
	Forwards    []vm.Forward `json:"forwards,omitempty"`
	Lifetime    Lifetime     `json:"lifetime,omitzero"`
	Checkpoints Checkpoints  `json:"checkpoints,omitzero" since:"1"`
}

// BeginSuccession writes a succession down. Until end is called, or the process dies, no
// other process finishes it.
func (h Home) BeginSuccession(s Succession) (end func(), err error) {
	stage, err := h.Stage()
	if err != nil {
		return nil, err
	}
	s.Format = format
	if err := stage.publishSuccession(s); err != nil {
		stage.Discard()
		return nil, err
	}
	return stage.Discard, nil
}

// publishSuccession moves the stage to where others look, and keeps its lock.
func (s *Stage) publishSuccession(succession Succession) error {
	if err := hostfs.WriteJSON(s.Path(successionFile), succession); err != nil {
		return err
	}
	if err := os.MkdirAll(s.home.path(successionsDir), 0o700); err != nil {
		return err
	}
	dir := s.home.path(successionsDir, filepath.Base(s.Dir))
	if err := hostfs.Rename(s.Dir, dir); err != nil {
		return err
	}
	s.Dir = dir
	return nil
}

// FinishSuccessions calls finish for each succession whose process has died, and forgets it
// if that reports true.
func (h Home) FinishSuccessions(finish func(Succession) (isSettled bool)) {
	for _, dir := range h.foldersIn(successionsDir) {
		if hostfs.Held(dir) {
			continue
		}
		s, err := hostfs.ReadJSON[Succession](filepath.Join(dir, successionFile), format)
		if errdefs.Is(err, api.CodeUnsupported) {
			continue // a newer Mirage wrote it
		}
		if err != nil || finish(s) {
			_ = os.RemoveAll(dir)
		}
	}
}

// IsVacant reports whether the old VM of a succession has gone.
func (h Home) IsVacant(s Succession) bool { return !h.hasVM(s.OldID) }

// Inherit gives the heir all that a succession has, in one commit. It can be repeated.
func (v *VM) Inherit(ctx context.Context, s Succession) error {
	return v.moveName(ctx, v.Name, s.Name, func() error { return v.Update(s.apply) })
}

func (s Succession) apply(r *Record) {
	r.Name = s.Name
	r.Source = s.Source
	// The higher numbers hold, so that the name loses no protection and repeats no checkpoint's name.
	r.Checkpoints.Keep = max(r.Checkpoints.Keep, s.Checkpoints.Keep)
	r.Checkpoints.Last = max(r.Checkpoints.Last, s.Checkpoints.Last)

	isTakenOver := func(own vm.Forward) bool {
		return slices.ContainsFunc(s.Forwards, func(f vm.Forward) bool {
			return f.HostPort == own.HostPort && f.UDP == own.UDP
		})
	}
	r.Forwards = slices.Concat(s.Forwards, slices.DeleteFunc(slices.Clone(r.Forwards), isTakenOver))

	r.Lifetime = s.Lifetime
	if r.Lifetime.TTLSeconds == 0 || !r.Lifetime.Expires.IsZero() {
		return
	}
	// The old VM was never ready, so its time to live has not begun.
	if r.Status.State.Live() {
		r.Lifetime.Expires = time.Now().UTC().Add(time.Duration(r.Lifetime.TTLSeconds) * time.Second)
	} else if r.Lifetime.Unstarted.IsZero() {
		r.beginWaitForStart()
	}
}
