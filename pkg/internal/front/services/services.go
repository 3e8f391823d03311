// Package services opens the home and the settings, and wires up the services that
// operations call. It has no logic of its own.
package services

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/build"
	"github.com/mirage/mirage/pkg/internal/front/create"
	"github.com/mirage/mirage/pkg/internal/front/diskview"
	"github.com/mirage/mirage/pkg/internal/front/export"
	"github.com/mirage/mirage/pkg/internal/front/helpervm"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/prep"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/front/upkeep"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Options are what differs from one process or call to the next.
type Options struct {
	// Spares is nil unless this process lives long enough to hold spare VMs.
	Spares *warm.Spares
	// Connections is nil unless this process keeps its connections to supervisors between calls.
	Connections *control.Pool
	// Admission, if set, is asked before a VM starts.
	Admission spawn.Admission
	// Maker is noted in each VM that the services create.
	Maker store.Maker
}

// Services are the parts of the front that act on one home. Each uses only those above it,
// but for the two hooks that New sets last.
type Services struct {
	Home     store.Home
	Settings config.Settings

	// Downloads and Registries follow the settings for proxies and registries.
	Downloads  download.Client
	Registries oci.Client
	// Spawner starts supervisors, and probes the hypervisor.
	Spawner *spawn.Service
	// VMs starts, stops, copies, changes and removes VMs.
	VMs *machine.Service
	// Images finds, pulls, imports and removes images.
	Images *images.Service
	// Blueprints finds the source of a new VM, and works out its configuration.
	Blueprints *blueprint.Service
	// Prep installs the agent in guests that lack it.
	Prep *prep.Service
	// Creator makes the VMs that are kept.
	Creator *create.Service
	// Warm makes the throw-away VM of a run.
	Warm *warm.Service
	// Disks reads snapshots and the disks of VMs through a helper VM.
	Disks *diskview.Service
	// Exporter turns a VM's disk into an image or a file, and pushes images.
	Exporter *export.Service
	// Builder makes images of Dockerfiles.
	Builder *build.Service
	// Jobs reads, feeds and cancels jobs.
	Jobs *vmjobs.Service
	// Sweeper finds and clears garbage.
	Sweeper *upkeep.Sweeper

	options Options
}

// Open reads the state directory and the settings as they are now. If only the settings
// cannot be read, it returns services beside the error.
func Open(options Options) (*Services, error) {
	home, err := store.Open()
	if err != nil {
		return nil, err
	}
	if err := upkeep.FollowMove(home); err != nil {
		return nil, err
	}
	settings, err := config.Load(home)
	return New(home.WithMaker(options.Maker), settings, options), err
}

// New wires up the services. Each gets a copy of the settings that it uses.
func New(home store.Home, settings config.Settings, options Options) *Services {
	s := &Services{Home: home, Settings: settings, options: options}
	s.Downloads = download.Client{Cache: home.Cache, Proxy: settings.Proxy}
	s.Registries = oci.Client{Cache: home.Cache, Registry: settings.Registry, Proxy: settings.Proxy}
	s.Spawner = &spawn.Service{
		Home:      home,
		Transport: settings.Transport,
		Proxy:     settings.Proxy,
		Admission: options.Admission,
	}
	s.VMs = &machine.Service{
		Home:        home,
		Spawner:     s.Spawner,
		Connections: options.Connections,
		AfterRemove: options.Spares.DropOrphans,
	}
	s.Images = &images.Service{
		Home:    home,
		Spawner: s.Spawner,
		Archive: debian.Archive{
			Cache:   home.Cache,
			Mirror:  settings.Mirror,
			Keyring: settings.MirrorKeyring,
			Proxy:   settings.Proxy,
		},
		Registries:  s.Registries,
		DefaultSize: settings.Sizes.Default,
		AfterRemove: options.Spares.DropOrphans,
	}
	s.Blueprints = &blueprint.Service{
		Home:    home,
		VMs:     s.VMs,
		Images:  s.Images,
		Sizes:   settings.Sizes,
		Network: settings.Network,
	}
	helpers := &helpervm.Service{Spawner: s.Spawner, VMs: s.VMs, Blueprints: s.Blueprints}
	s.Prep = &prep.Service{Home: home, Spawner: s.Spawner, VMs: s.VMs, Blueprints: s.Blueprints, Helpers: helpers}
	s.Warm = &warm.Service{
		Home:            home,
		Spawner:         s.Spawner,
		VMs:             s.VMs,
		Blueprints:      s.Blueprints,
		Prep:            s.Prep,
		Spares:          options.Spares,
		SpareLimits:     settings.Spares,
		TemplateCacheMB: settings.TemplateCacheMB,
		Trust:           settings.TrustCertificates,
	}
	s.Creator = &create.Service{
		Home:       home,
		Downloads:  s.Downloads,
		Spawner:    s.Spawner,
		VMs:        s.VMs,
		Blueprints: s.Blueprints,
		Prep:       s.Prep,
		Warm:       s.Warm,
	}
	s.Disks = &diskview.Service{Home: home, VMs: s.VMs, Blueprints: s.Blueprints, Helpers: helpers, Warm: s.Warm}
	s.Exporter = &export.Service{
		Home:            home,
		Registries:      s.Registries,
		Images:          s.Images,
		Blueprints:      s.Blueprints,
		Helpers:         helpers,
		ContainerDiskMB: settings.Sizes.Linux.DiskMB,
	}
	s.Builder = &build.Service{
		Home:       home,
		Images:     s.Images,
		Blueprints: s.Blueprints,
		Helpers:    helpers,
		Warm:       s.Warm,
		Proxy:      settings.Proxy,
		Trust:      settings.TrustCertificates,
		CacheMB:    settings.BuildCacheMB,
	}
	s.Jobs = &vmjobs.Service{Home: home, Folder: job.Folder(home.JobsDir()), VMs: s.VMs}
	s.Sweeper = &upkeep.Sweeper{
		Home:      home,
		Jobs:      s.Jobs,
		Trail:     audit.In(home, settings.Audit),
		Retention: store.Retention{Trash: settings.TrashRetention, RunLogs: settings.RunLogRetention},
	}

	// A start may have to install the agent first, and installing it takes starting a VM.
	s.Spawner.RenewAgent = prep.RenewAgent
	s.VMs.Adopt = s.Prep.TryAdoptVM
	return s
}

// InTurn runs work while no other operation changes the VM. The services that work gets
// have the turn, and so has every VM that is loaded through them.
func (s *Services) InTurn(
	ctx context.Context, v *store.VM, operation string, urgency store.Urgency, work func(*Services) error,
) error {
	return machine.InTurn(ctx, v, operation, urgency, func() error {
		return work(New(v.Home(), s.Settings, s.options))
	})
}
