package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/sshconfig"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) sshConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ssh-config [NAME]",
		Short: "Print the settings with which ssh, scp, rsync and editors reach a VM",
		Long: `Print a block of ssh_config for the host NAME.mirage, or without a name for every
VM. The guest needs no sshd and no network, and no port is opened.

ssh takes the first value that it finds for each setting. So put the block, or
an Include of it, at the top of ~/.ssh/config. Mirage never edits that file.`,
		Example: `  mirage ssh-config > ~/.ssh/mirage.conf
  mirage ssh-config dev > dev.conf && scp -F dev.conf notes.txt dev.mirage:`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := strings.TrimSuffix(argument(args, 0), sshconfig.Suffix)
			if len(args) > 0 {
				if err := vm.CheckName(name); err != nil {
					return err
				}
			}
			block, err := a.sshBlock(cmd.Context(), name)
			if err != nil {
				return err
			}
			return printResult(a, block, func(block sshconfig.Block) { fmt.Print(block) })
		},
	}
}

// sshBlock also makes the host key, since the block names its file.
func (a *app) sshBlock(ctx context.Context, name string) (sshconfig.Block, error) {
	home, err := store.Open()
	if err != nil {
		return sshconfig.Block{}, err
	}
	if _, err := sshconfig.HostKey(ctx, home); err != nil {
		return sshconfig.Block{}, err
	}
	program, err := stableProgramPath()
	if err != nil {
		return sshconfig.Block{}, err
	}
	proxy := sshconfig.Proxy{
		// The default home is named too, so that ssh's own environment cannot choose another.
		Env:     slices.Compact(append([]string{"MIRAGE_HOME=" + home.Dir}, environmentOf(home)...)),
		Program: program,
		Args:    []string{sshProxyName},
	}
	if a.host != "" {
		proxy.Args = append(proxy.Args, "--on", a.host)
	}
	return sshconfig.New(name, proxy, home.SSHKnownHostsFile())
}
