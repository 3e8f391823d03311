package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/prep"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMPrep, &definition[api.PrepArgs, vmPlan[api.PrepArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Install the agent in a VM",
			Description: "Install Mirage's agent on the disk of a stopped VM, so that vm_exec and the " +
				"file tools work after vm_start. Use it once on a system installed from an ISO or an " +
				"IPSW, or on a disk without cloud-init; VMs made from images need none. A repeat upgrades " +
				"the agent. On macOS it boots the guest, skips Setup Assistant and makes an " +
				"administrator; if that needs sudo, the error has the command for a person. If it fails " +
				"on Linux, the disk is unchanged; on macOS a repeat carries on. Returns the VM, still " +
				"stopped.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMExec),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolvePrep,
		run:     runPrep,
	})
}

func resolvePrep(_ context.Context, c *Call, args *api.PrepArgs) (vmPlan[api.PrepArgs], error) {
	plan, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	// Such a guest is booted to finish its prep. Any other is prepared by a helper VM.
	if v.Config.System().DiskEditedOnHost {
		plan.Imply(api.VMStart, api.VMStop)
	}
	return plan, nil
}

func runPrep(ctx context.Context, c *Call, plan vmPlan[api.PrepArgs]) (api.VMResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		notices, err := prepare(ctx, c, v, plan.args.SSH)
		return vmResult(v, notices...), err
	})
}

func prepare(ctx context.Context, c *Call, v *store.VM, ssh bool) (notices []string, err error) {
	system := v.Config.System()
	switch {
	case v.Err != nil:
		return nil, v.Err
	case system.DiskEditedOnHost:
		return prepMac(ctx, c, v, ssh)
	case ssh:
		return nil, errdefs.New(api.CodeUnsupported, "only macOS comes with an SSH server to turn on").
			WithHint("Leave ssh out, and install one with `mirage exec %s` (vm_exec).", v.Name)
	case v.Config.Boot == vm.BootKernel:
		return []string{"Nothing was changed: a VM that is made from an image always has the agent."}, nil
	case !system.HasAgent():
		return nil, errdefs.New(api.CodeUnsupported, "there is no agent for the system of %s", v.Name).
			WithHint("Use its screen: `mirage screenshot %s` (vm_screenshot) "+
				"and `mirage input %[1]s` (vm_input).", v.Name)
	}
	prepared, err := c.Prep.Linux(ctx, v)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(prepared.System, "The system")
	return []string{notice.Remark(name + " now starts the agent through " + prepared.Manager + ".")}, nil
}

func prepMac(ctx context.Context, c *Call, v *store.VM, ssh bool) (notices []string, err error) {
	notices, err = c.Prep.Mac(ctx, v, prep.MacOptions{SSH: ssh, Prompt: c.Client.IsPerson()})
	if err != nil {
		return nil, err
	}
	notices = append(notices, notice.Remark(fmt.Sprintf(
		"The administrator is %s, and the password is in %s.", account.Name, v.Path(v.Files.Password))))
	if ssh {
		notices = append(notices, notice.Remark(
			"Remote Login is on. Reach it with `mirage forward "+v.Name+" 2222:22` (vm_forward with guest_port: 22)."))
	}
	return notices, nil
}
