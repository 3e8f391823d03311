package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/catalog"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/job"
	"github.com/mirage/mirage/pkg/internal/store"
)

func extraFlags(cmd *cobra.Command, args *catalog.ExtraArgs) {
	flags := cmd.Flags()
	optionalBool(flags, &args.Nested, "nested", "let a Linux guest run VMs of its own")
	optionalBool(flags, &args.Rosetta, "rosetta", "on a Mac, let a Linux guest run x86-64 programs")
	optionalBool(flags, &args.Audio, "audio", "on a Mac, play the guest's sound")
	optionalBool(flags, &args.Microphone, "microphone", "on a Mac, give the guest the microphone")
	optionalBool(flags, &args.Clipboard, "clipboard", "on a Mac, share the clipboard with a SPICE agent in the guest")
	optionalBool(flags, &args.VNC, "vnc", "on a Mac, reach the screen by a VNC server, which listens on every interface")
}

func slotFlag(cmd *cobra.Command, arg *catalog.SlotArg) {
	cmd.Flags().BoolVar(&arg.WaitForSlot, "wait-for-slot", false, "if two macOS guests run already, wait rather than fail")
}

func (a *app) autologinCommand() *cobra.Command {
	var in catalog.AutologinArgs
	return powerCommand(a, "autologin", "Have a macOS VM boot to its desktop, with lock and sleep off", catalog.Autologin, &in, &in.Name)
}

// createMac installs macOS as a job, which outlives this terminal. What follows
// the installation happens here, where sudo can ask for a password.
func (a *app) createMac(cmd *cobra.Command, in catalog.CreateArgs) error {
	install := in
	install.Headless, install.Start = false, false
	pending, err := begin(cmd, a, catalog.Create, install)
	if err == nil && pending.Job != "" {
		a.notify(fmt.Sprintf("This is %s. It carries on if the terminal closes, and Ctrl-C cancels it.", pending.Job))
	}
	var made catalog.Changed
	if err == nil {
		made, err = a.awaitInstall(cmd, pending.Job, in.Name)
	}
	if err != nil {
		return err
	}
	notices := made.Notices
	if in.Headless {
		made, err = invoke(cmd, a, catalog.Prep, catalog.PrepArgs{Name: in.Name})
		notices = append(notices, made.Notices...)
	}
	if in.Start && err == nil {
		made, err = invoke(cmd, a, catalog.Start, catalog.StartArgs{Name: in.Name})
		notices = append(notices, made.Notices...)
	}
	if made.Notices = notices; err != nil {
		return fmt.Errorf("%s was created, but: %w", in.Name, err)
	} else if a.json {
		return printJSON(made)
	}
	a.printChanged(made)
	return nil
}

// awaitInstall shows a job's progress until it ends. There is none if the
// installation was over before it could become one.
func (a *app) awaitInstall(cmd *cobra.Command, id, name string) (made catalog.Changed, err error) {
	if id == "" {
		info, err := invoke(cmd, a, catalog.Info, catalog.InfoArgs{Name: name})
		return catalog.Changed{Summary: info.Summary}, err
	}
	home, err := store.Locate()
	if err != nil {
		return made, err
	}
	defer a.progress.clear()
	for ctx, jobs := cmd.Context(), job.Folder(home.Path("jobs")); ; {
		record, err := jobs.Await(ctx, id, 250*time.Millisecond, func() bool { return false })
		switch {
		case errors.Is(context.Cause(ctx), interrupted(syscall.SIGINT)):
			cmd.SetContext(context.WithoutCancel(ctx))
			_, err = invoke(cmd, a, catalog.JobCancel, catalog.JobCancelArgs{Job: id})
			return made, errors.Join(ctx.Err(), err)
		case err != nil || ctx.Err() != nil:
			return made, errors.Join(ctx.Err(), err)
		case record.Error != nil:
			return made, record.Error
		case record.State == job.Finished:
			return made, json.Unmarshal(record.Result, &made)
		case record.State != job.Running:
			return made, errdefs.New(errdefs.Cancelled, "the installation was cancelled")
		case record.Progress != nil:
			a.showProgress(*record.Progress)
		}
	}
}
