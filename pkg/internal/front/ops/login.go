package ops

import (
	"cmp"
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
)

// asLogin fills in the shell, the folder and the variables that sshd would give a command. The
// caller's own win.
func asLogin(ctx context.Context, guest *machine.Guest, args api.CommandArgs) (api.CommandArgs, error) {
	args, err := unescapeCommand(args)
	if err != nil {
		return args, err
	}
	args.Escaped = false
	login, err := guest.Login(ctx, args.User)
	if errdefs.Is(err, api.CodeUnsupported) {
		return args, nil // The agent in an old saved memory runs it as any other command.
	}
	if err != nil {
		return args, err
	}
	if login.Missing {
		args.Cwd = cmp.Or(args.Cwd, "/")
	}
	args.Cwd = cmp.Or(args.Cwd, login.Dir)
	if args.Command != "" {
		args.Shell = cmp.Or(args.Shell, login.Shell)
	}
	env := []string{"HOME=" + login.Dir}
	if login.Shell != "" {
		env = append(env, "SHELL="+login.Shell)
	}
	if login.User != "" {
		env = append(env, "USER="+login.User, "LOGNAME="+login.User)
	}
	args.Env = append(env, args.Env...)
	return args, nil
}
