package ops

import (
	"context"
	"path"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The host spells out a command's shell and a ~ in its working folder. The agent in a saved
// memory would ignore a new field, and run the command in the wrong shell or folder.

func checkShell(args api.CommandArgs) error {
	if args.Shell != "" && args.Command == "" {
		return errdefs.New(api.CodeInvalidArgument, "a shell was chosen, but there is no line for it to run").
			WithHint("Give the whole command as one string, or leave out --shell (shell).")
	}
	return nil
}

// useShell turns a line for /bin/sh into one for another shell.
func useShell(exec *wire.Exec, shell string) {
	line := exec.Command
	// A shell would read such a line as options, and not every shell takes -- after -c.
	if strings.HasPrefix(line, "-") || strings.HasPrefix(line, "+") {
		line = " " + line
	}
	exec.Command = ""
	exec.Argv = []string{shell, "-c", line}
}

// expandHome replaces the ~ at the start of a guest's folder with a user's home.
func expandHome(ctx context.Context, guest *machine.Guest, dir, user string) (string, error) {
	if dir != "~" && !strings.HasPrefix(dir, "~/") {
		return dir, nil
	}
	home, err := guest.Home(ctx, user)
	if errdefs.Is(err, api.CodeUnsupported) {
		const message = "the guest has an older agent, which cannot take ~ as a working folder"
		return "", errdefs.New(api.CodeUnsupported, message).
			WithHint("Give the folder's whole path. Or %s", getCurrentAgent)
	}
	if err != nil {
		return "", guest.Explain(err)
	}
	return strings.TrimSuffix(path.Join("/", home), "/") + "/" + strings.TrimLeft(dir[1:], "/"), nil
}
