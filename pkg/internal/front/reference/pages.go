package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/cli"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

func commandsPage() string {
	p := newPage("Commands", "`mirage help COMMAND` prints the same. Every command takes these flags:")
	root := cli.Root()
	root.InitDefaultCompletionCmd()
	p.flags(root.PersistentFlags())
	for _, command := range root.Commands() {
		p.command(command)
	}
	return p.String()
}

func (p *page) command(command *cobra.Command) {
	if command.Hidden {
		return
	}
	// Its subcommands, one a shell, only say how to load the script.
	isCompletion := command.Name() == "completion"
	if command.Runnable() || isCompletion {
		p.block("## %s", command.CommandPath())
		p.block("%s.", strings.TrimRight(cmp.Or(command.Long, command.Short), ".\n"))
		example := strings.ReplaceAll("\n"+command.Example, "\n  ", "\n") // without its indentation
		p.block("```\n%s\n```", strings.TrimRight(command.UseLine()+"\n"+example, "\n"))
		p.flags(command.LocalFlags())
	}
	for _, sub := range command.Commands() {
		if !isCompletion {
			p.command(sub)
		}
	}
}

func (p *page) flags(set *pflag.FlagSet) {
	var rows [][]string
	set.VisitAll(func(flag *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(flag)
		spelling := strings.TrimSpace("--" + flag.Name + " " + value)
		initial := flag.DefValue
		if flag.Shorthand != "" {
			spelling = "-" + flag.Shorthand + ", " + spelling
		}
		if initial == "false" || initial == "0" || initial == "[]" {
			initial = ""
		}
		if !flag.Hidden {
			rows = append(rows, []string{code(spelling), prose(usage), code(initial)})
		}
	})
	p.table(rows, "Flag", "Meaning", "Default")
}

func errorsPage() string {
	p := newPage("Errors", "Every failure has one of these codes, a cause and a next step. "+
		"The CLI prints them to standard error, and with `--json` as "+
		"`{\"error\": {\"code\", \"message\", \"hint\", \"retryable\"}}` too. "+
		"An MCP tool returns them as the text of an `isError` result. "+
		"A code is never renamed.")
	var rows [][]string
	for _, class := range api.ErrorClasses() {
		rows = append(rows, []string{code(string(class.Code)), class.Meaning,
			yesNo(class.Retryable), class.Hint})
	}
	p.table(rows, "Code", "Meaning", "A retry can help", "Usual next step")
	return p.String()
}

func settingsPage() (string, error) {
	p := newPage("Settings", "The keys of `config.toml`. "+
		"[../configuration.md](../configuration.md) says how to write them, and "+
		"[../permissions.md](../permissions.md) what the built-in profiles hold.")
	settings := config.Defaults()
	settings.Profiles = map[string]*config.Profile{"NAME": {Network: "none"}}
	settings.HTTP.Tokens["NAME"] = &config.Token{}
	settings.HTTP.JWT.Claims["NAME"] = &config.Claim{}
	entries, err := settings.Get("")
	if err != nil {
		return "", err
	}
	// These defaults depend on the host, and the page must not.
	byHost := map[string]string{
		"sizes.linux.cpus":   "half the host's, up to 4",
		"sizes.linux.memory": "half the host's, up to 4G",
	}
	var rows [][]string
	for _, entry := range entries {
		initial := cmp.Or(byHost[entry.Key], code(entry.Value))
		rows = append(rows, []string{code(entry.Key), initial, entry.Doc})
	}
	rows = append(rows,
		[]string{code("profiles.NAME.extends"), "", "Built-in profile that this one starts from."})
	p.table(rows, "Key", "Default", "Meaning")
	return p.String(), nil
}
