package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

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
	server, err := a.newServer(flags)
	if err != nil {
		return err
	}
	ctx := withoutProgressBar(cmd.Context())
	if cmd.Flags().Changed("http") {
		return a.listen(ctx, server, address, httpserver.MCPPath, server.mcp().HTTPRoute(ctx))
	}
	in, out, err := mcpserver.ClaimStdio()
	if err != nil {
		return err
	}
	return server.mcp().ServeStream(ctx, server.stdioClient(), in, out)
}

func (a *app) tokenCommand() *cobra.Command {
	flags := serverFlags{toolsets: "default"}
	var asE2BKey bool
	cmd := &cobra.Command{
		Use:               "token NAME",
		Short:             "Make a bearer token for HTTP, and print it once",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Make a bearer token for `mirage serve --http` and `mirage mcp --http`, and print it once. " +
			"It replaces any token of that name.\n" +
			"Revoke it with `mirage config unset http.tokens.NAME`.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, _, err := flags.check(); err != nil {
				return err
			}
			in := api.TokenArgs{Name: args[0], Profile: flags.profile, E2B: asE2BKey}
			return invokeAndPrint(cmd, a, api.TokenCreate, in, func(r api.TokenResult) {
				fmt.Println(r.Token)
			})
		},
	}
	cmd.Flags().StringVar(&flags.profile, "profile", config.SandboxProfile, "what the holder may do")
	cmd.Flags().BoolVar(&asE2BKey, "e2b", false, "give it the form of an E2B key; it serves the other routes too")
	return cmd
}
