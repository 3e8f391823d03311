package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
)

// serveFlags say where and what `mirage serve` serves.
type serveFlags struct {
	serverFlags
	address string
	stdio   bool
	e2b     bool
}

func (a *app) serveCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve programs over HTTP: every tool as a route, MCP, and E2B's protocol",
		Args:  takes(0, 0),
		Example: `  mirage serve --http 8765
  mirage serve --http 8765 --e2b`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags.stdio {
				return a.serveStdio(cmd, flags.serverFlags)
			}
			if !cmd.Flags().Changed("http") {
				return errdefs.New(api.CodeInvalidArgument, "serve needs a place to listen").
					WithHint("Give a port, as in `mirage serve --http 8765`.")
			}
			return a.serveHTTP(cmd, flags)
		},
	}
	flags.add(cmd)
	cmd.Flags().Lookup("toolsets").Usage += "; without this flag the routes offer all, and only MCP the default"
	cmd.Flags().StringVar(&flags.address, "http", "", "listen on `[HOST:]PORT`; the host defaults to 127.0.0.1")
	addStdioFlag(cmd, &flags.stdio)
	cmd.Flags().BoolVar(&flags.e2b, "e2b", false, "also answer E2B's SDKs")
	return cmd
}

func (a *app) serveHTTP(cmd *cobra.Command, flags serveFlags) error {
	server, err := a.newServer(flags.serverFlags)
	if err != nil {
		return err
	}
	ctx := withoutProgressBar(cmd.Context())
	routes := []httpserver.Route{server.mcp().HTTPRoute(ctx)}
	routes = append(routes, server.rest(cmd).Routes()...)
	if flags.e2b {
		sandboxes := e2b.New(server.home, server.load.Queue(server.caller))
		go sandboxes.KeepTidy(ctx)
		// These come first, since any path may be meant for a server in a guest.
		routes = append(sandboxes.Routes(), routes...)
	}
	return a.listen(ctx, server, flags.address, "", routes...)
}
