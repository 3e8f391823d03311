package ops

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MediumArgs make a VM from a system that boots by itself, in place of an image.
type MediumArgs struct {
	System    string `json:"system,omitempty" desc:"In place of image: the id of a system from image_list, such as ubuntu-24.04. It is downloaded once." max:"63"`
	Disk      string `json:"disk,omitempty" desc:"In place of image: host path of a raw or qcow2 disk, such as a cloud image. It is copied." max:"4096"`
	ISO       string `json:"iso,omitempty" desc:"In place of image: host path of an installer. Drive it with vm_screenshot and vm_input, then call vm_prep." max:"4096"`
	IPSW      string `json:"ipsw,omitempty" desc:"In place of image: host path of a macOS restore image, or latest to download Apple's newest. Returns a job." max:"4096"`
	Headless  bool   `json:"headless,omitempty" desc:"For macOS: go on to vm_prep, so that vm_exec works."`
	CloudInit string `json:"cloud_init,omitempty" desc:"Host path of cloud-init user data, for system, disk or iso." max:"4096"`
	UserData  string `json:"user_data,omitempty" desc:"The same as text, in place of cloud_init: #cloud-config YAML or a #! script." max:"4194304"`
	NoAgent   bool   `json:"no_agent,omitempty" desc:"For a disk without cloud-init, which could not install the agent. Call vm_prep instead."`
}

// mediumPlan is how a VM will be made from MediumArgs.
type mediumPlan struct {
	medium machine.Medium
	record store.Record
}

// resolveMedium is needSource for a call with MediumArgs.
func resolveMedium(c *call, in *CreateArgs) (needs op.Needs, err error) {
	sources := slices.DeleteFunc([]string{in.Image, in.System, in.Disk, in.ISO, in.IPSW}, func(source string) bool { return source == "" })
	switch {
	case len(sources) > 1:
		return needs, errdefs.New(api.CodeInvalidArgument, "a VM is made from only one of image, system, disk, iso and ipsw").WithHint("Leave the others out.")
	case in.Headless && in.IPSW == "" && in.System == "":
		return needs, errHeadless()
	case len(sources) == 0 || in.Image != "":
		return needs, errdefs.New(api.CodeInvalidArgument, "an image does not run cloud-init, and always has the agent").
			WithHint("Give --system (system), --disk (disk) or --iso (iso); or set the VM up with `mirage exec` (vm_exec).")
	case in.CloudInit != "" && in.UserData != "":
		return needs, errdefs.New(api.CodeInvalidArgument, "cloud_init and user_data are two ways to give the same data").WithHint("Leave one out.")
	}
	if err := in.resolve(c); err != nil {
		return needs, err
	}
	for _, path := range []*string{&in.Disk, &in.ISO, &in.IPSW, &in.CloudInit} {
		if *path == "" || path == &in.IPSW && *path == machine.LatestMacOS {
			continue
		}
		if err := c.ResolvePath(path); err != nil {
			return needs, err
		}
		needs.Reads = append(needs.Reads, *path)
	}
	if in.System != "" || in.IPSW == machine.LatestMacOS {
		needs.Implies = []string{"image_pull"}
	}
	if in.Headless {
		needs.Implies = append(needs.Implies, "vm_prep")
	}
	plan, err := planMedium(c, *in)
	needs.Config, needs.Before = &plan.record.Config, fromNothing(c)
	return needs, err
}

// planMedium opens none of the caller's files, since it also runs before the
// call is authorized.
func planMedium(c *call, in CreateArgs) (plan mediumPlan, err error) {
	plan.medium = machine.Medium{OS: api.Linux, Arch: cmp.Or(in.Arch, vm.HostArch), ISO: in.ISO != "", Path: cmp.Or(in.Disk, in.ISO, in.IPSW), NoAgent: in.NoAgent}
	plan.record = store.Record{Name: in.Name, Source: filepath.Base(plan.medium.Path), Owner: c.Client.Owner()}
	if in.IPSW != "" {
		plan.medium.OS = api.MacOS
	}
	if in.System != "" {
		known, err := systems.Load(c.Host.Home)
		if err != nil {
			return plan, err
		}
		system, err := known.Find(in.System)
		if err != nil {
			return plan, err
		}
		plan.record.Source, plan.medium.OS, plan.medium.ISO = system.ID, system.OS, system.Kind == systems.ISO
		plan.medium.MacWarning = system.MacWarning
		if plan.medium.Download, err = system.Source(plan.medium.Arch); err != nil {
			return plan, err
		}
	}
	switch mac := plan.medium.OS == api.MacOS; {
	case !mac && in.Headless:
		return plan, errHeadless()
	case mac && (in.CloudInit != "" || in.UserData != ""):
		return plan, errdefs.New(api.CodeInvalidArgument, "macOS does not run cloud-init").WithHint("Set it up with `mirage prep` (vm_prep) and `mirage exec` (vm_exec).")
	}
	plan.record.Config, err = c.Host.Complete(machine.Blueprint{Adjust: in.shapeNew(c), Network: defaultNetwork(c)}, plan.medium.Config())
	return plan, err
}

func createFromMedium(ctx context.Context, c *call, in CreateArgs) (Changed, error) {
	plan, err := planMedium(c, in)
	if err != nil {
		return Changed{}, err
	}
	if plan.record.Lifetime, err = in.lifetime(c); err != nil {
		return Changed{}, err
	}
	var notices []string
	if plan.medium.UserData, notices, err = in.userData(); err != nil {
		return Changed{}, err
	}
	// An agent first waits as for any call, except for macOS, which always takes minutes.
	if plan.medium.OS == api.MacOS || in.System != "" && atTerminal(c) {
		ctx = asJobOnceBusy(ctx, in.Name, "create from "+plan.record.Source)
	}
	v, more, err := c.Host.CreateFromMedium(ctx, plan.medium, plan.record)
	if err != nil {
		return Changed{}, err
	}
	if in.Headless {
		prepared, err := prepMac(ctx, c, v, false)
		if more = append(more, prepared...); err != nil {
			return Changed{}, fmt.Errorf("%s was created, but: %w", v.Name, err)
		}
	}
	notices = slices.Concat(notices, more, in.hiddenCredentials(v.Config))
	if !in.Start {
		// Only a boot can show whether a disk has the cloud-init that installs the agent.
		if plan.record.Config.Agent && in.Disk != "" {
			notices = append(notices, notice.Remark(fmt.Sprintf("The first start waits up to 15 minutes for cloud-init to install the agent. "+
				"If the disk has no cloud-init, run `mirage prep %s` (vm_prep) first.", v.Name)))
		}
		return changed(v, notices...), nil
	}
	more, err = startNew(ctx, c, v)
	return changed(v, append(notices, more...)...), err
}

func (a MediumArgs) userData() (text string, warnings []string, err error) {
	if a.CloudInit == "" {
		return provision.ParseUserData([]byte(a.UserData))
	}
	if info, err := os.Stat(a.CloudInit); err == nil && !info.Mode().IsRegular() {
		return "", nil, errdefs.New(api.CodeInvalidArgument, "%s is not a regular file", a.CloudInit)
	}
	file, err := os.Open(a.CloudInit)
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
