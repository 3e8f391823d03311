package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ExtraArgs turn on the devices and abilities that a VM lacks by default.
type ExtraArgs struct {
	Nested     *bool `json:"nested,omitempty" desc:"Let a Linux guest run VMs."`
	Rosetta    *bool `json:"rosetta,omitempty" desc:"Mac host: run x86-64 Linux programs."`
	Audio      *bool `json:"audio,omitempty" desc:"Mac host: play on its speakers."`
	Microphone *bool `json:"microphone,omitempty" desc:"Mac host: use its microphone."`
	Clipboard  *bool `json:"clipboard,omitempty" desc:"Mac host: share its clipboard."`
	VNC        *bool `json:"vnc,omitempty" desc:"Mac host: reach the screen by a VNC port that its network can see."`
}

func (a ExtraArgs) applyExtras(extras *vm.Extras) {
	*extras = vm.Extras{
		Nested:     *cmp.Or(a.Nested, &extras.Nested),
		Rosetta:    *cmp.Or(a.Rosetta, &extras.Rosetta),
		Audio:      *cmp.Or(a.Audio, &extras.Audio),
		Microphone: *cmp.Or(a.Microphone, &extras.Microphone),
		Clipboard:  *cmp.Or(a.Clipboard, &extras.Clipboard),
		VNC:        *cmp.Or(a.VNC, &extras.VNC),
	}
}

// SlotArg is the choice of a call that may meet a Mac's limit of two macOS guests.
type SlotArg struct {
	WaitForSlot bool `json:"wait_for_slot,omitempty" desc:"If two macOS guests run already, wait rather than fail."`
}

func errHeadless() error {
	return errdefs.New(api.CodeInvalidArgument, "headless prepares a new macOS, and this is not one").
		WithHint("Leave it out: no VM opens a window unless it is started with --gui (gui).")
}

func prepMac(ctx context.Context, c *call, v *store.VM, ssh bool) (notices []string, err error) {
	if notices, err = c.Host.PrepMac(ctx, v, machine.MacPrep{SSH: ssh, Prompt: atTerminal(c)}); err != nil {
		return nil, err
	}
	notices = append(notices, notice.Remark(fmt.Sprintf("The administrator is %s, and the password is in %s.", account.Name, v.Path(v.Files.Password))))
	if ssh {
		notices = append(notices, notice.Remark("Remote Login is on. Reach it with `mirage forward "+v.Name+" 2222:22` (vm_forward)."))
	}
	return notices, nil
}

// Autologin is vm_autologin.
var Autologin = &def[AutologinArgs, Changed]{
	Info: op.Info{
		Name: "vm_autologin", Title: "Boot macOS to its desktop", Toolset: op.VM, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Have a macOS VM log its administrator in at every boot, with screen lock and sleep off, so that vm_screenshot and vm_input work " +
			"and vm_exec with user console can open apps. Call it once, after vm_prep; clones inherit it. A running VM that is not logged in " +
			"is restarted, and a stopped one is booted twice and left stopped. It takes minutes, so expect a job. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *AutologinArgs) (op.Needs, error) {
		needs, err := needRunning(c, &in.Name)
		needs.Implies = []string{"vm_stop", "vm_start"}
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in AutologinArgs) (Changed, error) {
		return transition(ctx, c, in.Name, func(ctx context.Context, v *store.VM) error {
			if v.Err == nil && v.Config.OS != api.MacOS {
				return errdefs.New(api.CodeUnsupported, "%s is not a macOS guest", v.Name).
					WithHint("Other systems set that up in their own display manager, which `mirage exec` (vm_exec) can configure.")
			}
			return c.Host.Autologin(ctx, v)
		}, changed)
	},
}

// AutologinArgs are the arguments of vm_autologin.
type AutologinArgs struct {
	Name string `json:"name" desc:"The macOS VM, from vm_list." pattern:"name"`
}
