package ops

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/create"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// making is the op.Making of every operation that makes VMs. Whoever has a copy of a VM can
// read its files.
var making = op.Making{
	SourceRequires: op.Names(api.VMClone),
	SourceImplies:  op.Names(api.FileRead),
	NewImplies:     op.Names(api.VMCreate),
}

// creation is the part of a plan that says what VMs to make from a source.
type creation struct {
	source   sourceRef
	settings machineSettings
	// arch and init are empty unless the caller has asked for them.
	arch api.Arch
	init string
	// checkpoints is how many the new VMs keep.
	checkpoints int
	lease       api.LeaseArgs
	// warm says that they are to be forks of a warm template, where that can be.
	warm bool
	// config is the configuration that the gate judges.
	config vm.Config
}

// resolve finds the source, and works out the configuration. name becomes canonical.
func (p *creation) resolve(c *Call, needs *op.Needs, name *string) error {
	source, err := c.Blueprints.FindSource(*name, p.arch, c.findVM)
	if err != nil {
		return err
	}
	if source.VM != nil {
		needs.AddVM(source.VM)
		needs.Imply(api.VMClone)
	}
	p.source = needSource(needs, source)
	if source.Pull != nil {
		// The name stays as it was written, which decides how a failed pull is worded.
		needs.Imply(api.ImagePull)
	} else if *name != "" {
		*name = source.Name
	}

	p.config, err = c.Blueprints.Config(newBlueprint(c, source, p.applyArguments))
	if err != nil {
		return err
	}
	before, err := c.Blueprints.Config(newBlueprint(c, source, p.applyNoArguments))
	if err != nil {
		return err
	}
	needLease(needs, p.lease, deletionOfNew(c))
	needs.Config = new(p.config)
	needs.Before = &before
	return nil
}

func newBlueprint(c *Call, source blueprint.Source, adjust func(*vm.Config) error) blueprint.Blueprint {
	return blueprint.Blueprint{
		Source:  source,
		Adjust:  adjust,
		Network: defaultNetwork(c),
		Owner:   c.Client.Owner(),
	}
}

// applyArguments turns the source's configuration into that of the new VMs.
func (p *creation) applyArguments(config *vm.Config) error {
	if p.arch != "" && p.arch != config.Arch {
		name := p.source.found.Name
		return errdefs.New(api.CodeInvalidArgument, "%s is for %s, not %s", name, config.Arch, p.arch).
			WithHint("Leave the architecture out.")
	}
	if p.init != "" {
		// A copy of a VM may carry on without a boot, and any other system boots its own.
		if p.source.found.VM != nil || config.Boot != vm.BootKernel {
			return errInitNeedsImage()
		}
		config.Init = p.init
	}
	p.inherit(config)
	return p.settings.applyToNew(config)
}

// applyNoArguments leaves what the new VMs would have without asking anyone.
func (p *creation) applyNoArguments(config *vm.Config) error {
	p.inherit(config)
	// Each new VM needs a present grant for the secrets that an agent asked for.
	config.Network.Secrets = without(config.Network.Secrets, config.Network.AgentSecrets)
	return nil
}

// inherit gives an agent's copy of a VM the network and the mounts that the VM has now.
// A snapshot may have some that a person has taken away since.
func (p *creation) inherit(config *vm.Config) {
	source := p.source.found.VM
	if source == nil || p.settings.byPerson {
		return
	}
	present := givenConfig(source.Record)
	config.Network = present.Network
	config.Mounts = present.Mounts
	config.LocalDirs = present.LocalDirs
}

// applyJudged gives the new VMs exactly what the gate has judged, whatever their source has
// been given since. Only what describes the content of the disk comes from the copy.
func (p *creation) applyJudged(config *vm.Config) error {
	ofDisk := *config
	*config = p.config
	config.Agent = ofDisk.Agent
	config.AgentPending = ofDisk.AgentPending
	config.Process = ofDisk.Process
	config.Original = ofDisk.Original
	config.Container = ofDisk.Container
	config.Labels = ofDisk.Labels
	config.Mac = ofDisk.Mac
	return p.settings.defaults.apply(config)
}

// blueprint is the first step of a run.
func (p *creation) blueprint(c *Call) (blueprint.Blueprint, error) {
	source, err := p.source.load(c)
	if err != nil {
		return blueprint.Blueprint{}, err
	}
	if p.source.isHere() {
		return newBlueprint(c, source, p.applyJudged), nil
	}
	// The image is only known once it has been pulled. If it then has other hardware or services
	// than the gate has judged, an agent's call is refused.
	return newBlueprint(c, source, p.applyArguments), nil
}

func errInitNeedsImage() error {
	return errdefs.New(api.CodeInvalidArgument, "only a container image can be given an init program").
		WithHint("Leave --init (init) out, " +
			"or make an image of the VM with `mirage image commit` (image_commit).")
}

// needNewVMs adds to needs what it takes to make VMs that last.
func needNewVMs(c *Call, needs *op.Needs, lifetime api.LifetimeArgs, start bool, names ...string) {
	needs.Creates = names
	if start {
		needs.Imply(api.VMStart)
	}
	needLifetime(needs, lifetime, deletionOfNew(c))
}

// deletionOfNew returns what it takes to delete a VM that has no snapshots.
func deletionOfNew(c *Call) []api.Named {
	if skipsTrash(c, false) {
		return []api.Named{api.VMDelete, api.VMPurge}
	}
	return []api.Named{api.VMDelete}
}

// create makes a VM for each name, or none at all, and starts them if asked.
func (p *creation) create(
	ctx context.Context, c *Call, args api.LifetimeArgs, start bool, names ...string,
) (create.Made, error) {
	blueprint, err := p.blueprint(c)
	if err != nil {
		return create.Made{}, err
	}
	blueprint.Checkpoints = p.checkpoints
	blueprint.Warm = p.warm
	blueprint.Check = p.settings.defaults.checkImageService
	if err := p.settings.mounts.noteWritable(c); err != nil {
		return create.Made{}, err
	}
	lifetime, err := newLifetime(c, args)
	if err != nil {
		return create.Made{}, err
	}
	lifetime.Lease, err = newLease(c, p.lease)
	if err != nil {
		return create.Made{}, err
	}
	made, err := c.Creator.FromSource(ctx, blueprint, lifetime, names...)
	if err != nil {
		return create.Made{}, err
	}

	config := made.VMs[0].Config
	if blueprint.Source.VM != nil || len(made.VMs) > 1 {
		made.Notices = append(made.Notices, sharedFolderNotices(config)...)
	}
	if blueprint.Source.VM == nil {
		made.Notices = append(made.Notices, p.settings.defaults.broughtServiceNotices(made.VMs[0], "image")...)
	}
	if start {
		ofStart, err := startNew(ctx, c, made.VMs...)
		if err != nil {
			return create.Made{}, err
		}
		made.Notices = append(made.Notices, ofStart...)
	}
	made.Notices = append(made.Notices, p.settings.mounts.hiddenNotices(config)...)
	return made, nil
}

// startNew starts VMs that were just made, a few at a time.
func startNew(ctx context.Context, c *Call, made ...*store.VM) (notices []string, err error) {
	var starts errgroup.Group
	starts.SetLimit(8)
	for _, v := range made {
		starts.Go(func() (err error) {
			defer panics.Recover(&err)
			if err := c.VMs.Start(ctx, v, machine.StartOptions{}); err != nil {
				return fmt.Errorf("%s was created, but: %w", v.Name, err)
			}
			return nil
		})
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}
	for _, v := range made {
		notices = append(notices, without(v.Status.Notices, notices)...)
	}
	return notices, nil
}

// placementOf describes, for a fleet, a VM that is made from a source.
func placementOf(source string, arch api.Arch, args api.MachineArgs, runs bool) op.Placement {
	return op.Placement{
		Source:   source,
		OS:       api.Linux,
		Arch:     arch,
		CPUs:     args.CPUs,
		MemoryMB: args.MemoryMB,
		Runs:     runs,
	}
}
