package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/alias"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// withAliases returns a command's RunE, which finds the home and its aliases for run.
func withAliases(
	run func(*cobra.Command, []string, store.Home, alias.Folder) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		home, err := store.Locate()
		if err != nil {
			return err
		}
		return run(cmd, args, home, alias.In(home))
	}
}

func (a *app) aliasCommand() *cobra.Command {
	list := &cobra.Command{
		Use:   "ls",
		Short: "List the aliases",
		Args:  takes(0, 0),
		RunE: withAliases(func(_ *cobra.Command, _ []string, _ store.Home, folder alias.Folder) error {
			return a.listAliases(folder)
		}),
	}
	remove := &cobra.Command{
		Use:   "rm ALIAS…",
		Short: "Delete aliases",
		Args:  takes(1, -1),
		RunE: withAliases(func(cmd *cobra.Command, names []string, _ store.Home, folder alias.Folder) error {
			return a.each(cmd, names, func(name string) error {
				if err := folder.Remove(name); err != nil {
					return err
				}
				return a.reportAlias("Deleted", folder, name)
			})
		}),
	}
	return parent("alias", "Make host commands that run in a VM",
		a.aliasSetCommand(), list, remove, a.aliasRunCommand())
}

func (a *app) aliasSetCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use:   "set ALIAS NAME [-- COMMAND]",
		Short: "Make a host command that runs COMMAND, or its namesake, in a VM",
		Long: `Make a host command, in the bin folder of Mirage's home, that runs COMMAND in a
VM with its own arguments added. Without COMMAND it runs the program called ALIAS.
Used inside a folder that the VM mounts, it runs in that same folder.`,
		Example: `  mirage alias set python3 dev
  mirage alias set lint dev -- golangci-lint run`,
		Args: takes(2, -1),
		RunE: withAliases(func(_ *cobra.Command, args []string, home store.Home, folder alias.Folder) error {
			v, err := home.Find(args[1])
			if err != nil {
				return err
			}
			launcher, err := alias.Launcher()
			if err != nil {
				return err
			}
			made := alias.Alias{Name: args[0], VM: v.Name, Command: args[2:], User: user}
			if len(made.Command) == 0 {
				made.Command = args[:1]
			}
			if err := folder.Set(made, launcher); err != nil {
				return err
			}
			if !slices.Contains(filepath.SplitList(os.Getenv("PATH")), string(folder)) {
				a.remark(fmt.Sprintf("To use it by its name alone, add %s to your PATH.", folder))
			}
			return a.reportAlias("Made", folder, made.Name)
		}),
	}
	cmd.Flags().StringVarP(&user, "user", "u", "", "run as this `USER[:GROUP]`")
	return cmd
}

func (a *app) reportAlias(did string, folder alias.Folder, name string) error {
	if a.json {
		return printJSON(struct {
			Name string `json:"name"`
			Path string `json:"path"`
		}{name, folder.Script(name)})
	}
	fmt.Println(did, folder.Script(name))
	return nil
}

func (a *app) listAliases(folder alias.Folder) error {
	var aliases []alias.Alias
	for _, name := range folder.Names() {
		found, err := folder.Get(name)
		if err != nil {
			a.notify(err.Error())
			continue
		}
		aliases = append(aliases, found)
	}
	if a.json {
		return printJSON(struct {
			Aliases []alias.Alias `json:"aliases"`
		}{aliases})
	}
	t := newTable("ALIAS", "VM", "COMMAND")
	defer t.flush()
	for _, found := range aliases {
		t.row(found.Name, found.VM, strings.Join(found.Command, " "))
	}
	return nil
}

// aliasRunCommand is what an alias's script runs. Every flag is the guest's.
func (a *app) aliasRunCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "run ALIAS [ARGUMENT…]",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               takes(1, -1),
		Annotations:        map[string]string{passesStatus: "yes"},
		RunE: withAliases(func(cmd *cobra.Command, args []string, home store.Home, folder alias.Folder) error {
			found, err := folder.Get(args[0])
			if err != nil {
				return err
			}
			v, err := home.Find(found.VM)
			if err != nil {
				return err
			}
			flags := execFlags{interactive: true}
			flags.TimeoutS = new(0.0)
			flags.User = found.User
			flags.TTY = isTerminal(os.Stdin) && isTerminal(os.Stdout)
			if dir, err := newRequest().Client.Resolve("."); err == nil {
				flags.Cwd = alias.GuestDir(v.Config.Mounts, dir)
			}
			return a.execIn(cmd, v.Name, &flags, found.Words(args[1:]))
		}),
	}
}
