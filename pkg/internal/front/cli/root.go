package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/programs"
)

// Root returns the tree of commands, for generating their documentation.
func Root() *cobra.Command { return new(app).root() }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "mirage",
		Short: "Throw-away macOS and Linux VMs for AI agents and people",
		Example: `  mirage run -- uname -a
  mirage run python:3.13 -- python -V
  mirage create task --image golang --workspace . --start
  mirage exec task -- go fix ./... && mirage diff task && mirage apply task`,
		Version:       programs.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			a.parsed = true
			startLog(cmd)
		},
	}
	cobra.EnableCommandSorting = false
	root.PersistentFlags().BoolVar(&a.json, "json", false,
		"print the result as JSON, as its MCP tool returns it")
	root.PersistentFlags().BoolVarP(&a.quiet, "quiet", "q", false,
		"print no progress and no remarks; failures and losses still show")
	root.PersistentFlags().StringVar(&a.host, "on", "", "in a fleet, the `host` to act on")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			command.SuggestFor = knownElsewhereAs[command.Name()]
			root.AddCommand(command)
		}
	}
	group("Run commands",
		a.runCommand(), a.execCommand(), a.shellCommand(), a.aliasCommand(), a.jobCommand(),
		a.sshCommand(), a.sshConfigCommand(),
	)
	group("Workspaces",
		a.diffCommand(), a.applyCommand(), a.syncCommand(),
	)
	group("Files",
		a.copyCommand(), a.fileCommand(), a.volumeCommand(),
	)
	group("Manage VMs",
		a.createCommand(), a.startCommand(), a.stopCommand(), a.restartCommand(),
		a.pauseCommand(), a.resumeCommand(), a.suspendCommand(),
		a.setCommand(), a.prepCommand(), a.autologinCommand(),
		a.listCommand(), a.infoCommand(), a.logsCommand(), a.forwardCommand(),
		a.waitCommand(), a.statsCommand(),
		a.removeCommand(), a.recoverCommand(), a.purgeCommand(),
	)
	group("Snapshots and images",
		a.cloneCommand(), a.snapshotCommand(), a.revertCommand(), a.snapshotsCommand(),
		a.buildCommand(), a.imageCommand(), a.exportCommand(), a.importCommand(),
	)
	group("Screens",
		a.screenshotCommand(), a.inputCommand(), a.viewCommand(),
	)
	group("Agents and permissions",
		withStartAndEndLogged(a.mcpCommand()), withStartAndEndLogged(a.serveCommand()),
		a.approveCommand(), a.auditCommand(), a.secretCommand(),
	)
	group("This host",
		a.doctorCommand(), a.configCommand(), a.dfCommand(), a.pruneCommand(),
		a.autostartCommand(), a.fleetCommand(), a.versionCommand(),
	)
	root.AddCommand(withStartAndEndLogged(workerCommand()), withStartAndEndLogged(serveViewerCommand()))
	root.AddCommand(a.sshProxyCommand())
	a.addDockerHabits(root)
	return root
}

// knownElsewhereAs has what other tools call a command.
var knownElsewhereAs = map[string][]string{
	"clone":   {"fork", "copy"},
	"create":  {"launch", "new"},
	"forward": {"expose"},
	"info":    {"status", "ip"},
	"revert":  {"restore", "rollback"},
	"set":     {"mv", "mount", "resize"},
	"shell":   {"sh", "console"},
	"stop":    {"halt", "shutdown"},
}
