package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Prep is vm_prep.
var Prep = &def[PrepArgs, Changed]{
	Info: op.Info{
		Name: "vm_prep", Title: "Install the agent in a VM", Toolset: op.VM, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Install Mirage's agent on the disk of a stopped VM, so that vm_exec and the file tools work after vm_start. Use it once on a " +
			"system that was installed from an ISO or an IPSW, or on a disk without cloud-init; VMs made from images need none. A repeat upgrades the agent. " +
			"On macOS it boots the guest, skips Setup Assistant and makes an administrator; if that needs sudo, the error has the command for a person. " +
			"If it fails on Linux, the disk is unchanged; on macOS a repeat carries on. Returns the VM, still stopped.",
	},
	Resolve: func(_ context.Context, c *call, in *PrepArgs) (op.Needs, error) {
		v, needs, err := resolveVM(c, &in.Name)
		if err == nil && v.Config.OS == api.MacOS {
			needs.Implies = []string{"vm_start", "vm_stop"}
		}
		return needs, err
	},
	Run: prep,
}

// PrepArgs are the arguments of vm_prep.
type PrepArgs struct {
	Name string `json:"name" desc:"The stopped VM, from vm_list." pattern:"name"`
	SSH  bool   `json:"ssh,omitempty" desc:"For macOS: turn Remote Login on."`
}

func prep(ctx context.Context, c *call, in PrepArgs) (Changed, error) {
	v, err := findVM(c, in.Name)
	switch {
	case err != nil:
		return Changed{}, err
	case v.Err != nil:
		return Changed{}, v.Err
	case v.Config.OS == api.MacOS:
		notices, err := prepMac(ctx, c, v, in.SSH)
		return changed(v, notices...), err
	case in.SSH:
		return Changed{}, errdefs.New(api.CodeUnsupported, "only macOS comes with an SSH server to turn on").
			WithHint("Leave ssh out, and install one with `mirage exec %s` (vm_exec).", v.Name)
	case v.Config.Boot == vm.BootKernel:
		return changed(v, "Nothing was changed: a VM that is made from an image always has the agent."), nil
	case v.Config.OS != api.Linux:
		return Changed{}, errdefs.New(api.CodeUnsupported, "there is no agent for the system of %s", v.Name).
			WithHint("Use its screen: `mirage view %s` (vm_screenshot, vm_input).", v.Name)
	}
	prepared, err := c.Host.PrepLinux(ctx, v)
	return changed(v, notice.Remark(fmt.Sprintf("%s now starts the agent through %s.", cmp.Or(prepared.System, "The system"), prepared.Manager))), err
}
