package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/ops"
)

func extraFlags(cmd *cobra.Command, args *ops.ExtraArgs) {
	flags := cmd.Flags()
	optionalBool(flags, &args.Nested, "nested", "let a Linux guest run VMs of its own")
	optionalBool(flags, &args.Rosetta, "rosetta", "on a Mac, let a Linux guest run x86-64 programs")
	optionalBool(flags, &args.Audio, "audio", "on a Mac, play the guest's sound")
	optionalBool(flags, &args.Microphone, "microphone", "on a Mac, give the guest the microphone")
	optionalBool(flags, &args.Clipboard, "clipboard", "on a Mac, share the clipboard with a SPICE agent in the guest")
	optionalBool(flags, &args.VNC, "vnc", "on a Mac, reach the screen by a VNC server, which listens on every interface")
}

func slotFlag(cmd *cobra.Command, arg *ops.SlotArg) {
	cmd.Flags().BoolVar(&arg.WaitForSlot, "wait-for-slot", false, "if two macOS guests run already, wait rather than fail")
}

func (a *app) autologinCommand() *cobra.Command {
	var in ops.AutologinArgs
	return powerCommand(a, "autologin", "Have a macOS VM boot to its desktop, with lock and sleep off", ops.Autologin, &in, &in.Name)
}
