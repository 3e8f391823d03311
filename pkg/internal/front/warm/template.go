package warm

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// saveError says that a guest can boot, but that its memory cannot be kept.
type saveError struct{ error }

// templateKey is all that a template depends on. Its digest is the template's name.
type templateKey struct {
	// Files have names that stand for their contents, so they cover the disk and the kernel.
	Files  vm.Files
	Config vm.Config
	Accel  string
	// Agent is the current build, which a boot brings whichever one the files have.
	Agent string
	// AttachedBytes has the size of each disk that is attached to a helper.
	AttachedBytes []int64 `json:",omitempty"`
	// Workspace is the source's, whose base can move without a change to its disk.
	Workspace *vm.Workspace `json:",omitempty"`
	// Trust is in the key only so that forks find their certificates installed.
	Trust string `json:",omitempty"`
}

// trustKey changes with the authorities that guests are given, also when only a file does.
func (s *Service) trustKey() string {
	if len(s.Trust) == 0 {
		return ""
	}
	pem, err := s.Trust.PEM()
	if err != nil {
		return err.Error() // No template or spare has this key, so a start reports the error.
	}
	return store.DigestName(pem)
}

func keyOf(source machine.Base, config vm.Config) templateKey {
	return templateKey{
		Files:     source.Files(),
		Config:    config,
		Accel:     os.Getenv("MIRAGE_ACCEL"),
		Agent:     spawn.AgentBuild(config),
		Workspace: source.Bundle.Workspace,
	}
}

// template returns the source as it is just after a boot, booting it the first
// time. A template has seen no mount, no secret and no command of any user.
func (s *Service) template(ctx context.Context, source machine.Base, run store.Record) (machine.Base, error) {
	record := templateRecord(run)
	key := keyOf(source, record.Config)
	key.Trust = s.trustKey()
	for _, path := range record.Attached {
		size, err := disk.Size(path)
		if err != nil {
			return machine.Base{}, err
		}
		key.AttachedBytes = append(key.AttachedBytes, size)
	}
	name := store.DigestName(key)

	booted := false
	bootAndSave := func(stage *store.Stage) (store.Frozen, error) {
		if err := s.checkCanSave(ctx, record.Config.Hardware); err != nil {
			return store.Frozen{}, err
		}
		doing := "Booting " + record.Source + " once, so that later runs start warm"
		if run.Role == store.Helper {
			doing = "Booting a helper VM once, so that later ones start warm"
		}
		step := progress.Begin(ctx, doing, 0)
		defer step.End()
		guest, err := s.VMs.LaunchReady(ctx, source, record, control.Launch{WarmUp: true})
		if err != nil {
			return store.Frozen{}, err
		}
		defer guest.Destroy() //nolint:errcheck // the next sweep finds what is left
		booted = true
		capture, err := guest.Supervisor.Capture(ctx, stage.Dir)
		return store.Frozen{Origin: source.ID, Bundle: capture.Bundle}, err
	}
	template, err := s.Home.Templates().Ensure(ctx, name, "", bootAndSave)
	if err != nil && booted && ctx.Err() == nil {
		return machine.Base{}, &saveError{err}
	}
	if err != nil {
		return machine.Base{}, err
	}
	markUsed(template)
	if booted {
		s.evictTemplates(ctx, name)
	}
	base := machine.BaseOf(template)
	base.IsTemplate = true
	return base, nil
}

// templateRecord returns the record of the VM that is booted to make a run's template.
func templateRecord(run store.Record) store.Record {
	record := run
	record.Role = store.Helper
	record.Config.Mounts = nil
	record.Config.LocalDirs = nil
	record.Config.Labels = nil
	// With the link up but nothing allowed, forks find their network configured.
	record.Config.Network = vm.Network{Mode: api.NetAllowlist}
	if run.Config.Network.Mode == api.NetNone {
		record.Config.Network.Mode = api.NetNone
	}
	return record
}

// checkCanSave spares a host that cannot save memory the boot of a template before each run.
func (s *Service) checkCanSave(ctx context.Context, hardware vm.Hardware) error {
	probed, err := s.Spawner.Probe(ctx, hardware)
	if err != nil {
		return err
	}
	if probed.CannotSave != "" {
		return &saveError{errors.New(probed.CannotSave)}
	}
	return nil
}

// markUsed keeps the time of a template's last use as that of its folder.
func markUsed(template store.Frozen) {
	_ = os.Chtimes(template.Dir, time.Time{}, time.Now())
}

func lastUsed(template store.Frozen) time.Time {
	info, err := os.Stat(template.Dir)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// evictTemplates removes the least recently used until the rest fit TemplateCacheMB.
// The one called keep is about to be used, so it stays.
func (s *Service) evictTemplates(ctx context.Context, keep string) {
	templates := s.Home.Templates().List()
	slices.SortFunc(templates, func(a, b store.Frozen) int { return lastUsed(b).Compare(lastUsed(a)) })

	// A meter counts each file once, so what templates share with these does not count for them.
	var meter hostfs.Meter
	for _, dir := range []string{s.Home.Kernels().Dir(), s.Home.Images().Dir(), s.Home.KeptVMsDir()} {
		meter.Add(dir)
	}
	limit := int64(s.TemplateCacheMB) << 20
	var total int64
	for _, template := range templates {
		total += meter.Add(template.Dir)
		if total > limit && template.Name != keep {
			_ = s.Home.Templates().Remove(ctx, template.Name)
		}
	}
}
