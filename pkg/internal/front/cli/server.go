package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// This file has what `mirage mcp` and `mirage serve` share.

// serverFlags say what a server offers.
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

// server is what all the faces of one server are made from.
type server struct {
	home       store.Home
	operations op.Catalog
	toolsets   []op.Toolset
	profile    string
	// dir is the project's folder, and dirGiven says that it comes from --dir.
	dir      string
	dirGiven bool
	caller   op.Caller
	load     *load.Tracker
}

func (a *app) newServer(flags serverFlags) (*server, error) {
	home, toolsets, err := flags.check()
	if err != nil {
		return nil, err
	}
	dir, err := a.projectDir(flags)
	if err != nil {
		return nil, err
	}
	dirGiven := dir != ""
	if !dirGiven {
		dir, _ = os.Getwd() // without one, a profile's "." is no folder
	}
	caller, err := a.detachedCaller()
	if err != nil {
		return nil, err
	}
	return &server{
		home:       home,
		operations: engine.Catalog(home),
		toolsets:   toolsets,
		profile:    flags.profile,
		dir:        dir,
		dirGiven:   dirGiven,
		caller:     caller,
		load:       load.NewTracker(load.DefaultLimits()),
	}, nil
}

func (s *server) mcp() *mcpserver.Server {
	return mcpserver.New(mcpserver.Options{
		Version:    programs.Version(),
		Home:       s.home,
		Caller:     s.caller,
		Load:       s.load,
		Operations: s.operations,
		Toolsets:   s.toolsets,
		UseRoots:   !s.dirGiven && !policy.IsProject(s.dir),
	})
}

// stdioClient is named after the folder, so that a restarted server finds its VMs and
// jobs, and the agents of two projects are told apart.
func (s *server) stdioClient() op.Client {
	return op.Client{Name: "stdio:" + s.dir, Profile: s.profile, Dir: s.dir, DirGiven: s.dirGiven}
}

// listen serves the routes over HTTP until ctx ends. It prints the server's URL with shownPath.
func (a *app) listen(ctx context.Context, s *server, address, shownPath string, routes ...httpserver.Route) error {
	token, err := httpserver.OwnToken(s.profile, func(path string) {
		a.remark("the bearer token is in " + path)
	})
	if err != nil {
		return err
	}
	return httpserver.ListenAndServe(ctx, httpserver.Options{
		Home:     s.home,
		Address:  address,
		Dir:      s.dir,
		DirGiven: s.dirGiven,
		Token:    token,
		Load:     s.load,
		Routes:   routes,
		Ready:    func(url string) { fmt.Fprintln(os.Stderr, "mirage: listening on", url+shownPath) },
	})
}

// withoutProgressBar keeps the steps of clients' calls off the server's terminal.
func withoutProgressBar(ctx context.Context) context.Context {
	return progress.With(ctx, func(progress.Event) {})
}
