package store

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file says which VMs have a volume, and which one holds it.

const (
	// noticeTimeout is how long a VM may take to notice that its front or its supervisor was killed.
	noticeTimeout = time.Second
	// releaseTimeout is longer than any guest gets to shut down.
	releaseTimeout = 150 * time.Second
)

// isNamedBy reports whether a configuration has the volume itself, and not a copy.
func (v *Volume) isNamedBy(config vm.Config) bool {
	return slices.ContainsFunc(config.Volumes, func(named vm.Volume) bool {
		return named.ID == v.ID && !named.Copy
	})
}

// Users returns those of the VMs that have the volume, whether or not they run.
func (v *Volume) Users(vms []*VM) []*VM {
	return slices.DeleteFunc(slices.Clone(vms), func(user *VM) bool { return !v.isNamedBy(user.Config) })
}

// Holder returns the VM that the volume is attached to, or nil. A suspended VM holds it too,
// since its memory fits only the volume as it is.
func (v *Volume) Holder() *VM {
	if v.LastVM == "" {
		return nil
	}
	for _, parent := range []string{keptDir, scratchDir} {
		last, err := v.home.Load(v.home.path(parent, v.LastVM))
		switch {
		case err != nil:
		case last.Err != nil && last.Claimed():
			return last
		case v.isNamedBy(last.Config) && (last.Status.State.Live() || last.Memory != nil):
			return last
		}
	}
	return nil
}

// awaitRelease waits while the volume's holder is on its way out, unless that is the VM with
// the id self. The caller has no lock, and finds out afterwards whether the volume is free.
func (v Volume) awaitRelease(ctx context.Context, self string) error {
	began := time.Now()
	for {
		holder := v.Holder()
		if holder == nil || holder.ID == self || !holder.Status.State.Live() {
			return nil
		}
		limit := noticeTimeout
		if holder.Status.Ending {
			limit = releaseTimeout
		}
		if time.Since(began) > limit {
			return nil
		}
		if err := sleep.For(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// checkFreeFor refuses a volume that another VM holds.
func (v *Volume) checkFreeFor(user *VM) error {
	if holder := v.Holder(); holder != nil && holder.ID != user.ID {
		return v.heldError(holder, user.Owner)
	}
	return nil
}

// heldError names the holder, unless that could tell an agent of a VM that is hidden from it.
func (v *Volume) heldError(holder *VM, owner string) error {
	const format = "the volume %s is attached to %s, which is %s, and only one VM can have it at a time"
	if owner != "" && holder.Owner != owner {
		return errdefs.New(api.CodeWrongState, format, v.Name, "somebody else's VM", holder.Status.State).
			WithHint("Wait until that has stopped.")
	}
	err := errdefs.New(api.CodeWrongState, format, v.Name, holder.Name, holder.Status.State)
	if holder.Role != Kept {
		return err.WithHint("Wait for that run to end, or end it with `mirage stop %s` (vm_stop).", holder.Name)
	}
	return err.WithHint("Stop it with `mirage stop %s` (vm_stop).", holder.Name)
}
