package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/mcpinstall"
	"github.com/mirage/mirage/pkg/internal/store"
)

// installation is the result of `mirage mcp install`.
type installation struct {
	Client  string `json:"client"`
	File    string `json:"file"`
	Changed bool   `json:"changed"`
	Entry   string `json:"entry"`
}

func (a *app) installCommand() *cobra.Command {
	var flags serverFlags
	var file string
	var onlyPrint bool
	cmd := &cobra.Command{
		Use: "install CLIENT", Short: "Add Mirage to an AI client's settings", Args: takes(1, 1), ValidArgs: mcpinstall.Names(),
		Long: "Add Mirage to the settings of one of these clients, and leave the rest of its file as it is:\n" + strings.Join(mcpinstall.Names(), ", ") + ".",
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := mcpinstall.Find(args[0])
			if err != nil {
				return err
			}
			if file != "" {
				if client.File, err = filepath.Abs(file); err != nil {
					return err
				}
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
	entry, err := client.Snippet(server)
	result := installation{Client: client.Name, File: client.File, Entry: string(entry)}
	if err == nil && !onlyPrint {
		result.Changed, err = client.Install(server)
	}
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(result)
	case onlyPrint:
		a.notify("this belongs in " + client.File)
		fmt.Print(result.Entry)
	case result.Changed:
		fmt.Printf("Added Mirage to %s. Restart %s to use it.\n", client.File, client.Name)
	default:
		fmt.Printf("%s has Mirage already.\n", client.File)
	}
	return nil
}

// server says how a client is to start what these flags describe.
func (f *serverFlags) server(cmd *cobra.Command) (mcpinstall.Server, error) {
	home, _, err := f.check()
	if err != nil {
		return mcpinstall.Server{}, err
	}
	server := mcpinstall.Server{Args: []string{"mcp"}, Env: environmentOf(home)}
	for _, name := range []string{"profile", "toolsets"} {
		if flag := cmd.Flag(name); flag.Changed {
			server.Args = append(server.Args, "--"+name, flag.Value.String())
		}
	}
	server.Command, err = lastingPath()
	return server, err
}

// environmentOf returns the variables that a client, which passes on few of its
// own, needs for its server to act as this command does.
func environmentOf(home store.Home) (env []string) {
	for _, variable := range [][2]string{
		{"MIRAGE_HOME", home.Dir}, {"MIRAGE_CACHE", home.Cache}, {"MIRAGE_LOG_DIR", home.LogDir}, {"MIRAGE_ACCEL", os.Getenv("MIRAGE_ACCEL")},
	} {
		if os.Getenv(variable[0]) != "" {
			env = append(env, variable[0]+"="+variable[1])
		}
	}
	return env
}

// lastingPath prefers this program's name on the PATH, which survives an upgrade
// that moves the file behind it.
func lastingPath() (string, error) {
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
