package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// serverFlags say what an MCP server offers.
type serverFlags struct{ profile, toolsets, dir string }

func (f *serverFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.profile, "profile", config.DefaultProfile,
		"what the client may do: readonly, sandbox, default, full, or a profile in config.toml")
	cmd.Flags().StringVar(&f.toolsets, "toolsets", "default",
		"the tools to offer: all, or some of "+
			"default, vm, files, desktop, manage and images between commas")
	cmd.Flags().StringVar(&f.dir, "dir", "",
		"the project's `FOLDER`, which the default profile may read and write "+
			"(default: where the server starts), and sandbox may use as a workspace")
	_ = cmd.MarkFlagDirname("dir") // fails only for a flag that does not exist
}

// projectDir returns the folder of --dir as an absolute path, or "" without that flag.
func (a *app) projectDir(flags serverFlags) (string, error) {
	if flags.dir == "" {
		return "", nil
	}
	// No shell expands ~ in a client's settings, so Resolve does.
	dir, err := newRequest().Client.Resolve(flags.dir)
	if err != nil {
		return "", errdefs.New(api.CodeInvalidArgument, "--dir: %w", err).
			WithHint("Give a folder that exists.")
	}
	info, err := os.Stat(dir)
	if err != nil || !info.IsDir() {
		return "", errdefs.New(api.CodeInvalidArgument, "--dir %s is not a folder", dir).
			WithHint("Give a folder that exists.")
	}
	if !policy.IsProject(dir) {
		a.notify(dir + " is or holds your home folder, so the agent gets no host files from it. " +
			"Give --dir a project's folder.")
	}
	return dir, nil
}

// check refuses a profile or toolset that does not exist, and a misspelt rule.
func (f *serverFlags) check() (home store.Home, toolsets []op.Toolset, err error) {
	home, err = store.Locate()
	if err != nil {
		return home, nil, err
	}
	if _, err := policy.Load(home, engine.Catalog(home), op.Client{Profile: f.profile}); err != nil {
		return home, nil, err
	}
	if err := policy.CheckSpelling(home, engine.Catalog(home)); err != nil {
		return home, nil, err
	}
	toolsets, err = mcpserver.ParseToolsets(f.toolsets)
	return home, toolsets, err
}

func (a *app) mcpCommand() *cobra.Command {
	var flags serverFlags
	var address string
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve AI agents by the Model Context Protocol",
		Args:  takes(0, 0),
		Example: `  mirage mcp install claude-code
  mirage mcp --profile sandbox --dir ~/src/app
  mirage mcp --dir ~/src/app
  mirage mcp --http 8765 --toolsets all`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.serveMCP(cmd, flags, address)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&address, "http", "",
		"serve streamable HTTP on `[HOST:]PORT` rather than stdio; the host defaults to 127.0.0.1")
	cmd.AddCommand(a.installCommand(), a.tokenCommand())
	return cmd
}

// serveMCP serves on stdio, or with --http on address.
func (a *app) serveMCP(cmd *cobra.Command, flags serverFlags, address string) error {
	home, toolsets, err := flags.check()
	if err != nil {
		return err
	}
	dir, err := a.projectDir(flags)
	if err != nil {
		return err
	}
	dirGiven := dir != ""
	useRoots := false
	if !dirGiven {
		dir, _ = os.Getwd() // without one, a profile's "." is no folder
		useRoots = !policy.IsProject(dir)
	}
	caller, err := a.detachedCaller()
	if err != nil {
		return err
	}
	server := mcpserver.New(mcpserver.Options{
		Version:    programs.Version(),
		Home:       home,
		Caller:     caller,
		Operations: engine.Catalog(home),
		Toolsets:   toolsets,
		UseRoots:   useRoots,
	})
	ctx := withoutProgressBar(cmd.Context())
	if cmd.Flags().Changed("http") {
		token, err := mcpserver.OwnToken(flags.profile, func(path string) {
			a.remark("the bearer token is in " + path)
		})
		if err != nil {
			return err
		}
		return server.ListenAndServe(ctx, mcpserver.HTTPOptions{
			Address:  address,
			Dir:      dir,
			DirGiven: dirGiven,
			Token:    token,
			Ready:    func(url string) { fmt.Fprintln(os.Stderr, "mirage: listening on", url) },
		})
	}
	in, out, err := mcpserver.ClaimStdio()
	if err != nil {
		return err
	}
	// The folder names the caller, so that a restarted server finds its VMs and
	// jobs, and the agents of two projects are told apart.
	client := op.Client{Name: "stdio:" + dir, Profile: flags.profile, Dir: dir, DirGiven: dirGiven}
	return server.ServeStream(ctx, client, in, out)
}

// withoutProgressBar keeps the steps of clients' calls off the server's terminal.
func withoutProgressBar(ctx context.Context) context.Context {
	return progress.With(ctx, func(progress.Event) {})
}

func (a *app) tokenCommand() *cobra.Command {
	flags := serverFlags{toolsets: "default"}
	cmd := &cobra.Command{
		Use:               "token NAME",
		Short:             "Make a bearer token for HTTP, and print it once",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Make a bearer token for `mirage mcp --http`, and print it once. " +
			"It replaces any token of that name.\n" +
			"Revoke it with `mirage config unset http.tokens.NAME`.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, _, err := flags.check(); err != nil {
				return err
			}
			in := api.TokenArgs{Name: args[0], Profile: flags.profile}
			return invokeAndPrint(cmd, a, api.TokenCreate, in, func(r api.TokenResult) {
				fmt.Println(r.Token)
			})
		},
	}
	cmd.Flags().StringVar(&flags.profile, "profile", config.SandboxProfile, "what the holder may do")
	return cmd
}
