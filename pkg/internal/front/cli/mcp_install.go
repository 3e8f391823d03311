package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/mcpinstall"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// installation is the result of `mirage mcp install`.
type installation struct {
	Client  string `json:"client"`
	File    string `json:"file"`
	Changed bool   `json:"changed"`
	Entry   string `json:"entry"`
	// Kept names what stays of an earlier entry.
	Kept []string `json:"kept,omitempty"`
}

func (a *app) installCommand() *cobra.Command {
	var flags serverFlags
	var file string
	var onlyPrint bool
	cmd := &cobra.Command{
		Use:       "install CLIENT",
		Short:     "Add Mirage to an AI client's settings",
		Args:      takes(1, 1),
		ValidArgs: mcpinstall.Names(),
		Long: "Add Mirage to the settings of one of these clients, " +
			"and leave the rest of its file as it is:\n" +
			strings.Join(mcpinstall.Names(), ", ") + ".\n\n" +
			"An entry that is there already keeps its profile, toolsets, folder " +
			"and all else that is not given anew.",
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := mcpinstall.Find(args[0])
			if err != nil {
				return err
			}
			if file != "" {
				if err := newRequest().Client.CheckHostPath(file, nil); err != nil {
					return err
				}
				client.File, err = filepath.Abs(file)
				if err != nil {
					return err
				}
			}
			flags.dir, err = a.projectDir(flags)
			if err != nil {
				return err
			}
			server, err := flags.server(cmd)
			if err != nil {
				return err
			}
			return a.install(client, server, onlyPrint)
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "show the entry and change nothing")
	cmd.Flags().StringVar(&file, "file", "", "edit this file, such as a project's, rather than the user's")
	return cmd
}

func (a *app) install(client mcpinstall.Client, server mcpinstall.Server, onlyPrint bool) error {
	apply := client.Install
	if onlyPrint {
		apply = client.Preview
	}
	outcome, err := apply(server)
	if err != nil && !onlyPrint {
		return err
	}
	if err != nil {
		a.notify("this is a new entry, since " + err.Error())
	}
	if isSandboxWithoutFolder(server, outcome) {
		a.remark("the profile sandbox gets no host files. " +
			"To let the agent work on a copy of a project, add --dir FOLDER.")
	}
	if a.json {
		return printJSON(installation{
			Client:  client.Name,
			File:    client.File,
			Changed: outcome.Changed,
			Entry:   string(outcome.Snippet),
			Kept:    outcome.Kept,
		})
	}

	kept := escape.Line(strings.Join(outcome.Kept, "; "))
	switch {
	case onlyPrint:
		a.remark("this belongs in " + client.File)
		if kept != "" {
			a.remark("the entry there keeps: " + kept)
		}
		fmt.Print(string(outcome.Snippet))
		return nil
	case outcome.Changed:
		fmt.Printf("Added Mirage to %s. Restart %s to use it.\n", client.File, client.Name)
	default:
		fmt.Printf("%s has Mirage already.\n", client.File)
	}
	if kept != "" {
		fmt.Println("Kept:", kept)
	}
	return nil
}

// isSandboxWithoutFolder reports whether a person has just chosen the profile sandbox, for
// an entry that names no folder.
func isSandboxWithoutFolder(server mcpinstall.Server, outcome mcpinstall.Outcome) bool {
	givesDir := slices.ContainsFunc(server.Flags, func(flag mcpinstall.Flag) bool { return flag.Name == "dir" })
	keepsDir := slices.ContainsFunc(outcome.Kept, func(kept string) bool { return strings.HasPrefix(kept, "--dir") })
	isSandbox := slices.Contains(server.Flags, mcpinstall.Flag{Name: "profile", Value: config.SandboxProfile})
	return isSandbox && !givesDir && !keepsDir
}

// server says how a client is to start what these flags describe.
func (f *serverFlags) server(cmd *cobra.Command) (mcpinstall.Server, error) {
	home, _, err := f.check()
	if err != nil {
		return mcpinstall.Server{}, err
	}
	server := mcpinstall.Server{Env: environmentOf(home)}
	for _, name := range []string{"profile", "toolsets", "dir"} {
		if flag := cmd.Flag(name); flag.Changed {
			server.Flags = append(server.Flags, mcpinstall.Flag{Name: name, Value: flag.Value.String()})
		}
	}
	server.Command, err = stableProgramPath()
	return server, err
}

// environmentOf returns the variables that a client, which passes on few of its
// own, needs for its server to act as this command does.
func environmentOf(home store.Home) (env []string) {
	variables := []struct{ name, value string }{
		{"MIRAGE_HOME", home.Dir},
		{"MIRAGE_CACHE", home.Cache},
		{"MIRAGE_LOG_DIR", home.LogDir},
		{"MIRAGE_ACCEL", os.Getenv("MIRAGE_ACCEL")},
	}
	for _, variable := range variables {
		if os.Getenv(variable.name) != "" {
			env = append(env, variable.name+"="+variable.value)
		}
	}
	// Without its address the server would quietly leave the fleet out. The token stays
	// out of a settings file, and without it Nomad's refusal says what is missing.
	nomadVariables := []string{
		"NOMAD_ADDR", "NOMAD_REGION", "NOMAD_NAMESPACE",
		"NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY",
	}
	for _, name := range nomadVariables {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// stableProgramPath prefers this program's name on the PATH, which survives an upgrade
// that moves the file behind it.
func stableProgramPath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if onPath, err := exec.LookPath("mirage"); err == nil {
		this, _ := os.Stat(self)
		if that, err := os.Stat(onPath); err == nil && os.SameFile(this, that) {
			return onPath, nil
		}
	}
	return self, nil
}
