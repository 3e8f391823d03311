package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// What Docker's users type is done where it has one safe meaning, and otherwise answered with
// what to type instead. The help shows none of it, so that each thing has one name there.

// addDockerHabits adds Docker's commands and flags to the finished tree of commands.
func (a *app) addDockerHabits(root *cobra.Command) {
	addHidden := func(use string, cmd *cobra.Command) {
		cmd.Use = use
		cmd.Aliases = nil
		cmd.Hidden = true
		if subcommand(root, cmd.Name()) == nil {
			root.AddCommand(cmd)
		}
	}
	addHidden("pull REF", a.imagePullCommand())
	addHidden("push NAME [REF]", a.imagePushCommand())
	addHidden("commit VM[@SNAPSHOT] NAME", a.imageCommitCommand())
	addHidden("tag NAME NEW", a.imageTagCommand())
	addHidden("rmi NAME…", a.imageRemoveCommand())
	addHidden("inspect NAME", a.inspectCommand())
	addHidden("unpause NAME…", a.resumeCommand())
	addHidden("kill NAME…", a.killCommand())
	addHidden("rename NAME NEW", a.renameCommand())
	addHidden("container", refusingCommand(explainContainer))
	for name, instead := range dockerCommands {
		addHidden(name, refusingCommand(func(*cobra.Command, []string) string { return instead }))
	}

	subcommand(root, "image").Args = explainImageWord
	imageBuild := a.buildCommand()
	imageBuild.Hidden = true
	subcommand(root, "image").AddCommand(imageBuild)

	// These ask for what Mirage does anyway.
	ignoreFlag(subcommand(root, "run"), "rm", "")
	ignoreFlag(subcommand(root, "ls"), "all", "a")
	ignoreFlag(subcommand(root, "image"), "all", "a")
	ignoreFlag(subcommand(subcommand(root, "image"), "ls"), "all", "a")
	for _, build := range []*cobra.Command{subcommand(root, "build"), imageBuild} {
		ignoreFlag(build, "rm", "")
		ignoreFlag(build, "force-rm", "")
		ignoreFlag(build, "load", "")
		build.Flags().String("progress", "", "")
		build.Flags().Lookup("progress").Hidden = true
	}
	root.SetFlagErrorFunc(explainDockerFlag)
}

// subcommand returns the command that has a name or an alias, or nil.
func subcommand(parent *cobra.Command, name string) *cobra.Command {
	for _, cmd := range parent.Commands() {
		if cmd.Name() == name || cmd.HasAlias(name) {
			return cmd
		}
	}
	return nil
}

func ignoreFlag(cmd *cobra.Command, name, shorthand string) {
	cmd.Flags().BoolP(name, shorthand, false, "")
	cmd.Flags().Lookup(name).Hidden = true
}

// inspectCommand describes a VM, or else the image of that name.
func (a *app) inspectCommand() *cobra.Command {
	inspect := a.infoCommand()
	describeVM := inspect.RunE
	inspect.RunE = func(cmd *cobra.Command, args []string) error {
		err := describeVM(cmd, args)
		if errdefs.Is(err, api.CodeNotFound) && a.imageInspectCommand().RunE(cmd, args) == nil {
			return nil
		}
		return err
	}
	return inspect
}

func (a *app) killCommand() *cobra.Command {
	in := api.StopArgs{Force: true}
	return powerCommand(a, "kill", "Cut a VM's power, and keep its disk", api.VMStop, &in, &in.Name)
}

func (a *app) renameCommand() *cobra.Command {
	return &cobra.Command{
		Short:             "Rename a VM",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			set := a.setCommand()
			if err := set.Flags().Set("name", args[1]); err != nil {
				return err
			}
			return set.RunE(cmd, args[:1])
		},
	}
}

const createInstead = "For a VM that has a name and lasts, use `mirage create NAME --image SOURCE --start`."

// dockerCommands says what to do in place of Docker's commands that Mirage lacks.
var dockerCommands = map[string]string{
	"attach": "Open a shell with `mirage shell NAME`, or follow a job with `mirage logs JOB -f`.",
	"load":   "Make an image of that archive with `mirage image import FILE NAME`.",
	"login":  "Run `docker login`. Mirage uses the credentials that it stores.",
	"port":   "List a VM's ports with `mirage forward NAME`.",
	"save":   "Write a VM to a file with `mirage export NAME FILE`.",
	"system": "See what takes space with `mirage df`, and free some with `mirage prune`.",
	"top":    "List a VM's processes with `mirage exec NAME ps`.",
	"update": "Change a VM with `mirage set NAME --cpus N --memory SIZE`.",

	"builder": "See the build cache with `mirage df`, and clear it with `mirage prune`.",
	"buildx":  "Build with `mirage build -t NAME`.",
	"history": "See how an image was made with `mirage image inspect NAME`.",
}

// refusingCommand returns a command that fails as an unknown one does, with a hint of its own.
func refusingCommand(instead func(root *cobra.Command, args []string) string) *cobra.Command {
	return &cobra.Command{
		DisableFlagParsing: true,
		Args: func(cmd *cobra.Command, args []string) error {
			return errdefs.New(api.CodeInvalidArgument, "unknown command %q", cmd.Name()).
				WithHint("%s", instead(cmd.Root(), args))
		},
		Run: func(*cobra.Command, []string) {}, // Without it, cobra prints help and skips Args.
	}
}

// explainContainer answers `container ls` and the like.
func explainContainer(root *cobra.Command, args []string) string {
	word := argument(args, 0)
	switch {
	case word == "prune":
		return "Delete the VMs that `mirage ls` shows as stopped with `mirage rm NAME…`."
	case dockerCommands[word] != "":
		return dockerCommands[word]
	case subcommand(root, word) != nil:
		return "Leave that word out, as in `" + root.Name() + " " + word + "`."
	default:
		return "VMs take the place of containers. List them with `mirage ls`."
	}
}

// explainImageWord answers `images NAME`, `image load` and the like.
func explainImageWord(cmd *cobra.Command, args []string) error {
	instead := dockerCommands[argument(args, 0)]
	if cmd.CalledAs() == "images" {
		instead = "It lists all images. Pick some with `mirage images | grep NAME`."
	}
	err := cobra.NoArgs(cmd, args)
	if err == nil || instead == "" {
		return err
	}
	return errdefs.New(api.CodeInvalidArgument, "%w", err).WithHint("%s", instead)
}

// dockerFlags says what to do in place of Docker's flags.
var dockerFlags = []struct{ commands, flags, instead string }{
	{"run create", "P publish-all", "Name each port with -p GUESTPORT, which gets a free one of the host."},
	{"run create", "name", createInstead},
	{"run create build", "m", "Give the size with --memory."},
	{"run create", "network", "Choose the network with --net, as in --net none."},
	{"run create pull", "platform", "Choose the architecture with --arch amd64 or --arch arm64."},
	{"run create", "pull", "Update the image first with `mirage image pull REF`."},
	{"run create exec", "privileged cap-add", "Leave it out: root may do everything in its own VM."},
	{"set clone", "p publish", "Add a port to a VM that exists with `mirage forward NAME HOSTPORT:GUESTPORT`."},
	{"set clone", "copy-in", "Copy into a VM that exists with `mirage cp PATH NAME:PATH`."},
	{"run create", "expose", "Leave it out: -p reaches any port of the guest."},
	{"run", "label service restart", createInstead},
	{"create", "restart", "Leave it out: a --service is restarted when it fails. `mirage set NAME --autostart` " +
		"has the VM start at login."},
	{"create", "d detach", "Start it with --start, and add --service main to run the image's own command."},
	{"run create", "hostname", "A guest takes the name of its VM. Write /etc/hostname in it for another."},
	{"run create", "add-host dns dns-search", "Edit /etc/hosts or /etc/resolv.conf in the guest. The edit lasts."},
	{"run create", "sysctl ulimit shm-size tmpfs", "Set it in the guest, where root may use sysctl, ulimit and mount."},
	{"run create", "health-cmd", "Wait for a command to succeed with `mirage wait NAME --exec COMMAND`."},
	{"logs", "since until t timestamps", "Lines have no times. Take the last ones with -n, or follow with -f."},
	{"create", "entrypoint", "Name what the VM keeps running with --service NAME=COMMAND."},
	{"ls", "f filter", "Pick VMs with --label KEY[=VALUE] and --state STATE."},
	{"run", "init", "Leave it out: a VM always has an init."},
	{"build", "network", "Choose the network with --net, as in --net none."},
	{"build", "platform", "Choose the architecture with --arch amd64 or --arch arm64."},
	{"build", "pull", "Update the base first with `mirage image pull REF`."},
	{"build", "push", "Send the image afterwards with `mirage image push NAME REF`."},
	{"build", "label", "Put a LABEL in the Dockerfile."},
	{"build", "o output", "Copy files out of the image with `mirage run NAME --copy-out GUEST:HOST -- true`."},
	{"build", "cache-from cache-to", "Leave it out: the cache is local."},
	{"build", "ssh", "Fetch over HTTPS, with a token from --secret."},
	{"build", "build-context", "Copy from a stage or an image with `COPY --from`, or put the files in the context."},
	{"build", "add-host", "Add the line to /etc/hosts in the RUN that needs it."},
	{"start", "a attach i interactive", "Start it without that, then run `mirage shell NAME`."},
	{"stop restart", "t time timeout", "Leave it out, or cut the power at once with --force."},
	{"commit", "c change", "Set the image's defaults with -e, -u, -w, --cmd and --entrypoint."},
	{"kill", "s signal", "Signal a process with `mirage exec NAME kill -SIGNAL PID`."},
	{"ls info inspect image", "format", "Use --json, and pick from it with a tool such as jq."},
	{"info inspect", "f", "Use --json, and pick from it with a tool such as jq."},
}

// insteadOfFlag returns what to do in place of a flag of Docker's, or "" for another flag.
func insteadOfFlag(cmd *cobra.Command, unknown *pflag.NotExistError) string {
	for _, row := range dockerFlags {
		isForCommand := slices.Contains(strings.Fields(row.commands), cmd.Name())
		if isForCommand && slices.Contains(strings.Fields(row.flags), unknown.GetSpecifiedName()) {
			return row.instead
		}
	}
	return ""
}

func explainDockerFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || insteadOfFlag(cmd, unknown) == "" {
		return err
	}
	return errdefs.New(api.CodeInvalidArgument, "%w", err).WithHint("%s", insteadOfFlag(cmd, unknown))
}

// isUnclearRun reports whether the words after a run's source could be more than its command.
// A -- may end a list of sources. A flag of run's own, such as --net, may be meant for Mirage,
// and the command must not run without it.
func isUnclearRun(flags *pflag.FlagSet, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		flag, _, _ := strings.Cut(word, "=")
		name, isLong := strings.CutPrefix(flag, "--")
		return word == "--" || isLong && flags.Lookup(name) != nil
	})
}
