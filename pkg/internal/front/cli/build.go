package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func (a *app) buildCommand() *cobra.Command {
	var in api.ImageBuildArgs
	var names, buildArgs []string
	cmd := &cobra.Command{
		Use:   "build [CONTEXT] -t NAME[:TAG]",
		Short: "Build an image from a Dockerfile",
		Long: `Build an image from a Dockerfile, in VMs, with no Docker and no root.

CONTEXT is the folder that COPY reads, by default the present one. With - the
Dockerfile comes from stdin, and there is no context. Each step is cached.
The machine flags are for the VM that runs the steps.`,
		Example: `  mirage build -t app
  mirage build ./server -t app:dev -f server/Dockerfile.dev --target test
  mirage build -t app --allow deb.debian.org --secret NPM_TOKEN`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(names) == 0 {
				return usageError(cmd, "the image needs a name")
			}
			if err := refuseDockerSecrets(in.Secrets); err != nil {
				return err
			}
			in.Image = names[0]
			in.OtherNames = names[1:]
			in.BuildArgs = withValuesFromEnvironment(buildArgs)
			if err := setBuildInput(&in, argument(args, 0)); err != nil {
				return err
			}
			return a.build(cmd, in)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&names, "tag", "t", nil, "call the image `NAME[:TAG]` (repeatable)")
	flags.StringVarP(&in.Dockerfile, "file", "f", "", "the Dockerfile's `path`, or - for stdin")
	flags.StringArrayVar(&buildArgs, "build-arg", nil,
		"give an ARG a value, as `KEY=VALUE`; KEY alone takes it from the environment (repeatable)")
	flags.StringVar(&in.Target, "target", "", "build this `stage` rather than the last")
	flags.BoolVar(&in.NoCache, "no-cache", false, "repeat every step, with empty cache mounts")
	flags.BoolVar(&in.Replace, "replace", false, "also replace an image that was committed or imported")
	machineFlags(cmd, &in.MachineArgs)
	archFlag(cmd, &in.ArchArg)
	// These are answered with what to do instead.
	for name := range strings.FieldsSeq("display mount volume hide writable audio microphone clipboard vnc") {
		flags.Lookup(name).Hidden = true
	}
	return cmd
}

// refuseDockerSecrets answers --secret id=NAME,src=FILE. It quotes nothing, since a value may be in there.
func refuseDockerSecrets(names []string) error {
	if !strings.Contains(strings.Join(names, ""), "=") {
		return nil
	}
	return errdefs.New(api.CodeInvalidArgument, "--secret takes only the name of a stored secret").
		WithHint("Store it with `mirage secret set NAME --host HOST`, and pass --secret NAME. " +
			"A step gets a placeholder, which becomes the value in requests to that host.")
}

// withValuesFromEnvironment follows Docker: a KEY that the environment lacks keeps its ARG's default.
func withValuesFromEnvironment(arguments []string) (completed []string) {
	for _, argument := range arguments {
		if strings.Contains(argument, "=") {
			completed = append(completed, argument)
		} else if value, isSet := os.LookupEnv(argument); isSet {
			completed = append(completed, argument+"="+value)
		}
	}
	return completed
}

// setBuildInput reads a Dockerfile that is a pipe, since the worker could not open that.
func setBuildInput(in *api.ImageBuildArgs, context string) (err error) {
	switch {
	case strings.Contains(context, "://"), strings.HasPrefix(context, "git@"):
		return errdefs.New(api.CodeUnsupported, "a context cannot be a URL").
			WithHint("Clone the repository or unpack the archive, and name that folder.")
	case context == "-":
		if in.Dockerfile != "" {
			return errContextOnStdin()
		}
		in.Dockerfile = "-"
	case context == "":
		in.Context = "."
	default:
		in.Context = context
	}

	var text []byte
	if in.Dockerfile == "-" {
		text, err = io.ReadAll(io.LimitReader(textfile.NewReader(os.Stdin), api.MaxDockerfileSize+1))
	} else if info, statErr := os.Stat(in.Dockerfile); statErr == nil && info.Mode()&os.ModeNamedPipe != 0 {
		text, err = textfile.ReadFile(in.Dockerfile, api.MaxDockerfileSize)
	} else {
		return nil
	}
	switch {
	case err != nil:
		return err
	case context == "-" && bytes.IndexByte(text, 0) >= 0: // an archive, which Docker would take
		return errContextOnStdin()
	case len(text) > api.MaxDockerfileSize:
		return textfile.TooLarge("the Dockerfile", api.MaxDockerfileSize)
	case len(text) == 0:
		return errdefs.New(api.CodeInvalidArgument, "the Dockerfile is empty").
			WithHint("Pipe one in, or name its path with -f.")
	}
	in.Dockerfile = ""
	in.DockerfileText = string(text)
	return nil
}

func errContextOnStdin() error {
	return errdefs.New(api.CodeUnsupported, "a context cannot come from stdin").
		WithHint("Unpack it into a folder, and name that.")
}

func (a *app) build(cmd *cobra.Command, in api.ImageBuildArgs) error {
	// The log names the steps, so only downloads need the line for progress.
	outer := cmd.Context()
	cmd.SetContext(progress.With(outer, func(event progress.Event) {
		if !strings.HasPrefix(event.Step, "[") {
			progress.Report(outer, event)
		}
	}))
	log := &buildLog{app: a}
	built, err := invokeInWatchedWorker(cmd, a, api.ImageBuild, in, log.catchUp)
	if errdefs.Is(err, api.CodeStepFailed) && log.offset > 0 && !a.json {
		// The rest of the message is the end of the log.
		failure := errdefs.From(err)
		failure.Message, _, _ = strings.Cut(failure.Message, "\n")
		return failure
	}
	if err != nil {
		return err
	}
	return printResult(a, built, func(api.ImageBuildResult) {
		if log.offset == 0 && !a.quiet {
			printBuildSteps(built.Steps)
		}
		a.notify(built.Notices...)
		fmt.Println(built.Image)
	})
}

// buildLog shows the output of a build's job on stderr. The build has made it fit for a terminal.
type buildLog struct {
	app    *app
	offset int64
}

func (l *buildLog) catchUp(output jobdir.Dir) {
	const pageBytes = 1 << 20
	for more := !l.app.quiet; more; {
		page := output.Read(l.offset, pageBytes)
		if len(page.Stderr) > 0 {
			l.app.progress.clear()
			_, _ = os.Stderr.Write(page.Stderr)
		}
		l.offset = page.Next
		more = page.More
	}
}

// printBuildSteps is for a build that was over before it could become a job.
func printBuildSteps(steps []api.BuildStep) {
	for i := range steps {
		title := build.Title(steps, i)
		if steps[i].Cached {
			title += build.CachedMark
		}
		fmt.Fprintln(os.Stderr, title)
	}
}
