package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/catalog"
	"github.com/mirage/mirage/pkg/internal/config"
	"github.com/mirage/mirage/pkg/internal/mcpserver"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/store"
)

func (a *app) mcpCommand() *cobra.Command {
	var profile, toolsets string
	cmd := &cobra.Command{
		Use: "mcp", Short: "Serve the Model Context Protocol", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			options := mcpserver.Options{Version: programs.Version(), Operations: catalog.Operations()}
			home, err := store.Locate()
			if err != nil {
				return err
			}
			options.Home = home.Dir
			if options.Toolsets, err = mcpserver.ParseToolsets(toolsets); err != nil {
				return err
			}
			if options.Caller, err = a.detachedCaller(); err != nil {
				return err
			}
			in, out, err := mcpserver.ClaimStdio()
			if err != nil {
				return err
			}
			client := request().Client
			client.Profile = profile
			return mcpserver.New(options).ServeStream(cmd.Context(), client, in, out)
		},
	}
	cmd.Flags().StringVar(&profile, "profile", config.DefaultProfile, "the permissions of the client")
	cmd.Flags().StringVar(&toolsets, "toolsets", "default", "the toolsets to offer, between commas, or all")
	return cmd
}
