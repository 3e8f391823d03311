package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func mediumFlags(cmd *cobra.Command, args *api.MediumArgs) {
	flags := cmd.Flags()
	flags.StringVar(&args.System, "system", "",
		"download the system with this `id`; see mirage image catalog")
	flags.StringVar(&args.Disk, "disk", "", "copy a raw or qcow2 disk `file`, such as a cloud image")
	flags.StringVar(&args.ISO, "iso", "", "boot an installer `file`, with an empty disk")
	flags.StringVar(&args.IPSW, "ipsw", "",
		"install macOS from a restore image `file`, or from the latest")
	flags.BoolVar(&args.Headless, "headless", false, "prepare the new macOS too, so that it runs commands")
	flags.Var(parsedFlag{"file", func(path string) error { return setUserData(args, path) }},
		"cloud-init", "user data for cloud-init, or - for standard input")
	flags.BoolVar(&args.NoAgent, "no-agent", false,
		"do not install the agent through cloud-init, as for a disk that lacks it")
}

// setUserData reads what only this process can, such as the /dev/fd/63 of a
// shell's <(…). Any other file is left to the operation.
func setUserData(args *api.MediumArgs, path string) (err error) {
	source := os.Stdin
	switch {
	case path == "-", path == "/dev/stdin":
	case strings.HasPrefix(path, "/dev/fd/"), strings.HasPrefix(path, "/proc/self/fd/"):
		source, err = os.Open(path)
		if err != nil {
			return err
		}
		defer source.Close()
	default:
		args.CloudInit = path
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(textfile.NewReader(source), provision.MaxUserData+1))
	args.UserData = string(data)
	return err
}

// createAsJob makes a VM of a system or a restore image. The prep of a new
// macOS, and so its start, happen here instead, where sudo can ask for a password.
func (a *app) createAsJob(cmd *cobra.Command, in api.CreateArgs) error {
	inJob := in
	prepHere := in.Headless && isMacOS(in.MediumArgs)
	if prepHere {
		inJob.Headless = false
		inJob.Start = false
	}
	made, err := invokeInWorker(cmd, a, api.VMCreate, inJob)
	if err != nil {
		return err
	}
	if prepHere {
		made.VMResult, err = a.prepNew(cmd, made.VMResult, in.Start)
		if err != nil {
			return fmt.Errorf("%s was created, but: %w", in.Name, err)
		}
	}
	return printResult(a, made, a.printCreated)
}

// isMacOS reports whether the medium installs macOS. It ignores a failure to look the system
// up, since vm_create meets the same failure and explains it.
func isMacOS(args api.MediumArgs) bool {
	home, _ := store.Locate()
	known, _ := systems.Load(home)
	system, _ := known.Find(args.System)
	return args.IPSW != "" || system.OS == api.MacOS
}

// prepNew prepares a new VM, starts it if asked, and returns it with the notices of each step.
func (a *app) prepNew(cmd *cobra.Command, made api.VMResult, start bool) (api.VMResult, error) {
	now, err := invoke(cmd, a, api.VMPrep, api.PrepArgs{Name: made.Name})
	notices := slices.Concat(made.Notices, now.Notices)
	if start && err == nil {
		now, err = invoke(cmd, a, api.VMStart, api.StartArgs{Name: made.Name})
		notices = append(notices, now.Notices...)
	}
	now.Notices = notices
	return now, err
}
