package cli

import (
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/sshconfig"
)

func (a *app) sshCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ssh [USER@]NAME [-- COMMAND]",
		Short: "Reach a VM with OpenSSH's ssh, with no set-up",
		Long: `Run ssh with the settings of ` + "`mirage ssh-config`" + `, and without those of your own
files. A suspended VM is woken first. The guest needs no sshd and no network.

After --, several words are a program and its arguments, and arrive unchanged.
One word alone is a command line for the user's shell. The command has a
terminal if stdin and stdout are one. It starts in the user's home folder.

For options of ssh, such as -L, save the settings and run ssh itself.

The exit status is the command's, 255 when ssh or the session failed, and 125
when Mirage failed before that.`,
		Example: `  mirage ssh dev
  mirage ssh app@dev -- ls -l`,
		Annotations:       map[string]string{passesStatus: "yes"},
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() == 0 {
				return usageError(cmd, "the VM's name must come before --")
			}
			return a.becomeSSH(cmd, args[0], args[1:])
		},
	}
}

// becomeSSH replaces this process, so that signals and the exit status are ssh's own.
func (a *app) becomeSSH(cmd *cobra.Command, destination string, command []string) error {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return errdefs.New(api.CodeNotFound, "there is no ssh on the PATH").
			WithHint("Install OpenSSH's client, or use `mirage shell NAME`, which needs none.")
	}
	at := strings.LastIndex(destination, "@")
	user, name := destination[:max(at, 0)], destination[at+1:]
	name, err = a.findVMForSSH(cmd, name)
	if err != nil {
		return err
	}
	block, err := a.sshBlock(cmd.Context(), name)
	if err != nil {
		return err
	}

	argv := []string{"ssh", "-F", os.DevNull, "-o", "LogLevel ERROR"}
	if user != "" {
		argv = append(argv, "-l", user) // It must come before the block's User.
	}
	for _, option := range block.Options {
		argv = append(argv, "-o", option.String())
	}
	if isTerminal(os.Stdin) && isTerminal(os.Stdout) {
		argv = append(argv, "-t")
	}
	argv = append(argv, "--", name+sshconfig.Suffix)
	if len(command) > 1 {
		command = []string{sshconfig.ShellLine(command...)}
	}
	return syscall.Exec(program, append(argv, command...), os.Environ())
}
