package ops

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/create"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// installation is the part of vm_create's plan for a system that boots by itself: a disk,
// an installer or a restore image.
type installation struct {
	settings machineSettings
	medium   create.Medium
	// record has the configuration that the gate judges.
	record store.Record
}

func checkMedium(args api.CreateArgs) error {
	sources := without([]string{args.Image, args.System, args.Disk, args.ISO, args.IPSW}, []string{""})
	switch {
	case len(sources) > 1:
		const message = "a VM is made from only one of image, system, disk, iso and ipsw"
		return errdefs.New(api.CodeInvalidArgument, message).WithHint("Leave the others out.")
	case args.Headless && args.IPSW == "" && args.System == "":
		return errHeadless()
	case len(sources) == 0 || args.Image != "":
		const message = "an image does not run cloud-init, and always has the agent"
		return errdefs.New(api.CodeInvalidArgument, message).
			WithHint("Give --system (system), --disk (disk) or --iso (iso); " +
				"or set the VM up with `mirage exec` (vm_exec).")
	case args.CloudInit != "" && args.UserData != "":
		const message = "cloud_init and user_data are two ways to give the same data"
		return errdefs.New(api.CodeInvalidArgument, message).WithHint("Leave one out.")
	}
	return nil
}

func errHeadless() error {
	return errdefs.New(api.CodeInvalidArgument, "headless prepares a new macOS, and this is not one").
		WithHint("Leave it out: no VM opens a window unless it is started with --gui (gui).")
}

// resolve opens none of the caller's files, since the call has not been allowed yet.
func (p *installation) resolve(c *Call, needs *op.Needs, args *api.CreateArgs) (err error) {
	downloadsIPSW := args.IPSW == api.LatestMacOS
	for _, path := range []*string{&args.Disk, &args.ISO, &args.IPSW, &args.CloudInit} {
		if *path == "" || path == &args.IPSW && downloadsIPSW {
			continue
		}
		if err := c.resolvePath(path); err != nil {
			return err
		}
		needs.Reads = append(needs.Reads, *path)
	}
	if args.System != "" || downloadsIPSW {
		needs.Imply(api.ImagePull)
	}
	if args.Headless {
		needs.Imply(api.VMPrep)
	}

	if err := p.findMedium(c, *args); err != nil {
		return err
	}
	system := vm.SystemOf(p.medium.OS)
	if args.Headless && !system.InstalledByHypervisor {
		return errHeadless()
	}
	if (args.CloudInit != "" || args.UserData != "") && !system.RunsCloudInit {
		return errdefs.New(api.CodeInvalidArgument, "%s does not run cloud-init", system.Name).
			WithHint("Set it up with `mirage prep` (vm_prep) and `mirage exec` (vm_exec).")
	}
	blueprint := blueprint.Blueprint{Adjust: p.settings.applyToNew, Network: defaultNetwork(c)}
	p.record.Config, err = c.Blueprints.Complete(blueprint, p.medium.Config())
	if err != nil {
		return err
	}
	if err := p.settings.defaults.checkImageService(p.record.Config); err != nil {
		return err
	}
	needs.Config = new(p.record.Config)
	needs.Before = emptyConfig(c)
	return nil
}

func (p *installation) findMedium(c *Call, args api.CreateArgs) error {
	p.medium = create.Medium{
		OS:      api.Linux,
		Arch:    cmp.Or(args.Arch, vm.HostArch),
		ISO:     args.ISO != "",
		Path:    cmp.Or(args.Disk, args.ISO, args.IPSW),
		NoAgent: args.NoAgent,
	}
	p.record = store.Record{
		Name:   args.Name,
		Source: filepath.Base(p.medium.Path),
		Owner:  c.Client.Owner(),
	}
	if args.IPSW != "" {
		p.medium.OS = api.MacOS
	}
	if args.System == "" {
		return nil
	}

	known, err := systems.Load(c.Home)
	if err != nil {
		return err
	}
	system, err := known.Find(args.System)
	if err != nil {
		return err
	}
	p.record.Source = system.ID
	p.medium.OS = system.OS
	p.medium.ISO = system.Kind == systems.ISO
	p.medium.MacWarning = system.MacWarning
	p.medium.Download, err = system.Source(p.medium.Arch)
	return err
}

func (p *installation) create(
	ctx context.Context, c *Call, args api.CreateArgs,
) (api.VMResult, error) {
	if err := p.settings.mounts.noteWritable(c); err != nil {
		return api.VMResult{}, err
	}
	var err error
	p.record.Lifetime, err = newLifetime(c, args.LifetimeArgs)
	if err != nil {
		return api.VMResult{}, err
	}
	setIfGiven(&p.record.Checkpoints.Keep, args.Checkpoints)
	userData, notices, err := readUserData(args.MediumArgs)
	if err != nil {
		return api.VMResult{}, err
	}
	p.medium.UserData = userData

	// An agent first waits as for any call, unless the installation is sure to take minutes.
	takesMinutes := vm.SystemOf(p.medium.OS).InstalledByHypervisor
	if takesMinutes || args.System != "" && c.Client.IsPerson() {
		ctx = c.asJobOnceBusy(ctx, args.Name, "create from "+p.record.Source)
	}
	v, ofCreation, err := c.Creator.FromMedium(ctx, p.medium, p.record)
	if err != nil {
		return api.VMResult{}, err
	}
	notices = append(notices, ofCreation...)
	if args.Headless {
		ofPrep, err := prepMac(ctx, c, v, false)
		if err != nil {
			return api.VMResult{}, fmt.Errorf("%s was created, but: %w", v.Name, err)
		}
		notices = append(notices, ofPrep...)
	}
	notices = append(notices, p.settings.mounts.hiddenNotices(v.Config)...)

	if args.Start {
		ofStart, err := startNew(ctx, c, v)
		return vmResult(v, append(notices, ofStart...)...), err
	}
	// Only a boot can show whether a disk has the cloud-init that installs the agent.
	if p.record.Config.Agent && args.Disk != "" {
		notices = append(notices, notice.Remark(
			"The first start waits up to 15 minutes for cloud-init to install the agent. "+
				"If the disk has no cloud-init, run `mirage prep "+v.Name+"` (vm_prep) first."))
	}
	return vmResult(v, notices...), nil
}

func readUserData(args api.MediumArgs) (text string, warnings []string, err error) {
	if args.CloudInit == "" {
		return provision.ParseUserData([]byte(args.UserData))
	}
	if info, err := os.Stat(args.CloudInit); err == nil && !info.Mode().IsRegular() {
		return "", nil, errdefs.New(api.CodeInvalidArgument, "%s is not a regular file", args.CloudInit)
	}
	file, err := os.Open(args.CloudInit)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, provision.MaxUserData+1))
	if err != nil {
		return "", nil, err
	}
	return provision.ParseUserData(data)
}
