package machine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// saveError says that a guest booted, but its memory could not be kept.
type saveError struct{ error }

// template returns the origin as it is just after a boot, booting it the first
// time. A template has seen no mount, no secret and no command of any user.
func (h *Host) template(ctx context.Context, o origin, record store.Record) (origin, error) {
	record.Role, record.Config.Mounts = store.Helper, nil
	// With the link up but nothing allowed, forks find their network configured.
	network := vm.Network{Mode: api.NetAllowlist}
	if record.Config.Network.Mode == api.NetNone {
		network.Mode = api.NetNone
	}
	record.Config.Network = network
	// File names stand for contents, so they cover the disk and the kernel. A boot brings the
	// current agent, whichever the files have.
	key := digestOf(struct {
		Files  vm.Files
		Config vm.Config
		Accel  string
		Agent  string
	}{o.files(), record.Config, os.Getenv("MIRAGE_ACCEL"), agentBuild(record.Config)})

	booted, filled := false, false
	template, err := h.Home.Templates().Ensure(ctx, key, "", func(stage *store.Stage) (store.Frozen, error) {
		if err := h.checkCanSave(ctx, record.Config.Hardware); err != nil {
			return store.Frozen{}, err
		}
		defer progress.Begin(ctx, "Booting "+record.Source+" once, so that later runs start warm", 0).End()
		guest, err := h.launchHeld(ctx, o, record, control.Launch{WarmUp: true})
		if err != nil {
			return store.Frozen{}, err
		}
		if err := guest.awaitReady(ctx); err != nil {
			return store.Frozen{}, err
		}
		defer guest.destroy() //nolint:errcheck // Sweep finds what is left
		booted = true
		capture, err := guest.Supervisor.Capture(ctx, stage.Dir)
		filled = err == nil
		return store.Frozen{Origin: o.id, Bundle: capture.Bundle}, err
	})
	if err != nil {
		if booted && ctx.Err() == nil {
			err = &saveError{err}
		}
		return origin{}, err
	}
	_ = os.Chtimes(template.Dir, time.Time{}, time.Now())
	if filled {
		h.evictTemplates(ctx, key)
	}
	return frozenOrigin(template), nil
}

// checkCanSave spares a host that cannot save memory the boot of a template before each run.
func (h *Host) checkCanSave(ctx context.Context, hardware vm.Hardware) error {
	host, err := h.Probe(ctx, hardware)
	if err != nil {
		return err
	}
	if host.CannotSave != "" {
		return &saveError{errors.New(host.CannotSave)}
	}
	return nil
}

// evictTemplates removes the least recently used until the rest fit the cap.
// The one called keep is about to be used, so it stays.
func (h *Host) evictTemplates(ctx context.Context, keep string) {
	lastUsed := func(template store.Frozen) time.Time {
		info, err := os.Stat(template.Dir)
		if err != nil {
			return time.Time{}
		}
		return info.ModTime()
	}
	templates := h.Home.Templates().List()
	slices.SortFunc(templates, func(a, b store.Frozen) int { return lastUsed(b).Compare(lastUsed(a)) })

	// What they share with images and VMs is not theirs to pay for.
	var meter hostfs.Meter
	for _, dir := range []string{h.Home.Kernels().Dir(), h.Home.Images().Dir(), h.Home.KeptVMsDir()} {
		meter.Add(dir)
	}
	var total int64
	for _, template := range templates {
		if total += meter.Add(template.Dir); total > int64(h.Settings.TemplateCacheMB)<<20 && template.Name != keep {
			_ = h.Home.Templates().Remove(ctx, template.Name)
		}
	}
}

// dropIfTemplate removes a template that could not be restored, so that the next
// run makes a new one.
func (h *Host) dropIfTemplate(ctx context.Context, o origin) {
	if h.isTemplate(o) {
		_ = h.Home.Templates().Remove(ctx, filepath.Base(o.dir))
	}
}

func (h *Host) isTemplate(o origin) bool {
	return filepath.Dir(o.dir) == h.Home.Templates().Dir()
}

func digestOf[T any](value T) string {
	data, _ := json.Marshal(value) // plain data always encodes
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}
