package ops

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// imageChange is how the defaults of a committed image differ from those of its VM.
type imageChange struct {
	defaults defaultsChange
	unset    []string
	// cmd and entrypoint are nil if they stay.
	cmd, entrypoint *imageCommand
}

// imageCommand is a CMD or an ENTRYPOINT in either of a Dockerfile's forms.
type imageCommand struct {
	words []string
	// line is set in place of words, and is for the image's shell.
	line string
}

func resolveImageChange(args api.ImageCommitArgs) (change imageChange, err error) {
	change.unset = args.Unset
	defaults := api.DefaultsArgs{Env: args.Env, User: args.User, Cwd: args.Cwd}
	change.defaults, err = resolveDefaults(defaults, api.UnsetArgs{})
	if err != nil {
		return change, err
	}
	change.cmd, err = parseImageCommand("cmd", args.Cmd, args.Unset)
	if err != nil {
		return change, err
	}
	change.entrypoint, err = parseImageCommand("entrypoint", args.Entrypoint, args.Unset)
	return change, err
}

// parseImageCommand reads the argument called name. It returns nil if that changes nothing.
func parseImageCommand(name, text string, unset []string) (*imageCommand, error) {
	text = strings.TrimSpace(text)
	if text == "" && !slices.Contains(unset, name) {
		return nil, nil
	}
	var command imageCommand
	if !strings.HasPrefix(text, "[") || json.Unmarshal([]byte(text), &command.words) != nil {
		command = imageCommand{line: text}
	}
	// A Dockerfile would hand a mistyped array to the shell, to fail only when it runs.
	// The shell's own [ has a space after it.
	if regexp.MustCompile(`^\[[^\s\[]|^\[\s+["'].*["'],`).MatchString(command.line) {
		return nil, errdefs.New(api.CodeInvalidArgument, "the %s looks like a JSON array of strings, but is none", name).
			WithHint(`Put each word in double quotes, as in ["./server", "-v"], or write a line for the shell.`)
	}
	if strings.Contains(strings.Join(command.words, "")+command.line, "\x00") {
		return nil, errdefs.New(api.CodeInvalidArgument, "the %s holds a NUL byte", name).
			WithHint("No program can be given one. Leave it out.")
	}
	return &command, nil
}

// argv returns nil for an empty command. Docker's users also write that as [""].
func (c imageCommand) argv(config vm.Config) []string {
	switch {
	case c.line != "" && len(config.Container.Shell) > 0:
		return append(slices.Clone(config.Container.Shell), c.line)
	case c.line != "":
		return []string{"/bin/sh", "-c", c.line}
	case len(c.words) == 0 || slices.Equal(c.words, []string{""}):
		return nil
	default:
		return c.words
	}
}

func (change imageChange) apply(config *vm.Config) error {
	if slices.Contains(change.unset, "user") {
		config.Process.User = ""
	}
	if slices.Contains(change.unset, "cwd") {
		config.Process.Dir = ""
	}
	if err := change.defaults.apply(config); err != nil {
		return err
	}
	*config = config.Portable() // the changed defaults are the image's own too
	if change.cmd == nil && change.entrypoint == nil {
		return nil
	}
	return change.applyCommands(config)
}

func (change imageChange) applyCommands(config *vm.Config) (err error) {
	if change.entrypoint != nil {
		config.Process.Entrypoint = change.entrypoint.argv(*config)
		if config.Process.Entrypoint != nil {
			config.Process.Cmd = nil // those were arguments for another program
		}
	}
	if change.cmd != nil {
		config.Process.Cmd = change.cmd.argv(*config)
	}
	if config.Boot == vm.BootKernel {
		*config, err = oci.WithInit(*config)
		if err != nil {
			return err
		}
	}
	return defaultsChange{services: config.Services}.checkImageService(*config)
}
