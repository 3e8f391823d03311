package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/sshconfig"
	"github.com/mirage/mirage/pkg/internal/front/sshserver"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// sshProxyName stands in users' files, so it must stay.
const sshProxyName = "ssh-proxy"

// sshProxyCommand is the ProxyCommand, which speaks SSH on stdin and stdout.
func (a *app) sshProxyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    sshProxyName + " HOST",
		Hidden: true,
		Args:   takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := a.serveSSH(cmd, args[0])
			if err == nil {
				return nil
			}
			// ssh adds lines of its own, so this one says all.
			warnBesideSSH(sshserver.Describe(err))
			return exitStatus(exitFailure)
		},
	}
}

func (a *app) serveSSH(cmd *cobra.Command, host string) error {
	name, err := a.findVMForSSH(cmd, host)
	if err != nil {
		// With ControlPersist, ssh throws away what its proxy prints.
		if isNullDevice(os.Stderr) {
			sshserver.Refuse(os.Stdin, os.Stdout, "mirage: "+sshserver.Describe(err))
		}
		return err
	}
	home, err := store.Open()
	if err != nil {
		return err
	}
	key, err := sshconfig.HostKey(cmd.Context(), home)
	if err != nil {
		return err
	}
	// Each channel makes calls, and findVMForSSH has cleared the garbage for them all.
	a.swept = true
	caller, err := a.caller()
	if err != nil {
		return err
	}

	// This process ends with its input. It shares ssh's Ctrl-C and Ctrl-\, and ssh sends it SIGHUP on
	// leaving. To die of those would kill the servers that sessions have started.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.WithoutCancel(cmd.Context()), syscall.SIGTERM)
	defer stop()
	// The terminal is ssh's, so no progress is drawn on it.
	ctx = progress.With(ctx, func(progress.Event) {})

	server := sshserver.Server{
		Caller:  op.As(caller, newRequest().Client),
		VM:      name,
		HostKey: key,
		Warn:    warnBesideSSH,
	}
	return server.Serve(ctx, sshserver.OverPipes(os.Stdin, os.Stdout))
}

// findVMForSSH returns the name of a VM that runs or can be woken. host may end in .mirage.
func (a *app) findVMForSSH(cmd *cobra.Command, host string) (string, error) {
	info, err := invoke(cmd, a, api.VMInfo, api.InfoArgs{Name: strings.TrimSuffix(host, sshconfig.Suffix)})
	if err != nil {
		return "", err
	}
	if !info.State.Live() && info.State != api.StateSuspended {
		return "", errdefs.New(api.CodeWrongState, "%s is %s", info.Name, info.State).
			WithHint("Start it with `mirage start %s` (vm_start).", info.Name)
	}
	return info.Name, nil
}

func isNullDevice(file *os.File) bool {
	info, _ := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(info, null)
}

// warnBesideSSH prints a line on ssh's stderr, which may be a terminal in raw mode.
func warnBesideSSH(line string) {
	if isTerminal(os.Stderr) {
		line += "\r"
	}
	fmt.Fprintln(os.Stderr, "mirage:", line)
}
