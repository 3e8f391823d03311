package store_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func writeDisk(stage *store.Stage) (image store.Frozen, err error) {
	image.Files.Disk = disk.NewRawName()
	return image, os.WriteFile(stage.Path(image.Files.Disk), nil, 0o600)
}

func neverDone(store.Frozen) bool { return false }

// Giving an image the agent takes a helper VM, whose own image may be yet to be made.
func TestARevisionCanMakeAnImageOfAnyName(t *testing.T) {
	images := newHome(t).Images()
	image, err := images.Ensure(t.Context(), "revised", "", writeDisk)
	rig.Must(t, err)
	// With this context, a wait for a lock fails at once.
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	errReached := errors.New("the fill was reached")

	_, err = images.Revise(t.Context(), image, neverDone, func(*store.Stage, *store.Frozen) error {
		// Names share locks, and this many reach each of them.
		for i := range 2000 {
			_, err := images.Ensure(impatient, fmt.Sprint("helper", i), "", func(*store.Stage) (store.Frozen, error) {
				return store.Frozen{}, errReached
			})
			if !errors.Is(err, errReached) {
				return fmt.Errorf("helper%d: %w", i, err)
			}
		}
		return errReached
	})
	if !errors.Is(err, errReached) {
		t.Fatal(err)
	}
}

func TestWaitingForAnotherCallersWorkIsShown(t *testing.T) {
	images := newHome(t).Images()
	image, err := images.Ensure(t.Context(), "image", "1", writeDisk)
	rig.Must(t, err)
	for name, call := range map[string]func(ctx context.Context, work func()) error{
		"Ensure": func(ctx context.Context, work func()) error {
			_, err := images.Ensure(ctx, "other", "", func(stage *store.Stage) (store.Frozen, error) {
				work()
				return writeDisk(stage)
			})
			return err
		},
		"Revise": func(ctx context.Context, work func()) error {
			_, err := images.Revise(ctx, image, neverDone, func(*store.Stage, *store.Frozen) error {
				work()
				return nil
			})
			return err
		},
	} {
		shown := false
		second, cancel := context.WithCancel(progress.With(t.Context(), func(progress.Event) { shown = true }))
		cancel()
		rig.Must(t, call(t.Context(), func() {
			err := call(second, func() { t.Errorf("%s worked twice at once", name) })
			if !errors.Is(err, context.Canceled) || !shown {
				t.Errorf("the second %s gave %v, and showed its wait: %t", name, err, shown)
			}
		}))
	}
}
