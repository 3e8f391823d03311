package cli

import (
	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
	"github.com/mirage/mirage/pkg/internal/front/rest"
	"github.com/mirage/mirage/pkg/internal/programs"
)

// rest returns the plain HTTP face. A program pays nothing for a tool that it does not use, as
// a model does, so it is offered all of them unless the command names some.
func (s *server) rest(cmd *cobra.Command) *rest.Server {
	toolsets := mcpserver.AllToolsets()
	if cmd.Flags().Changed("toolsets") {
		toolsets = s.toolsets
	}
	return rest.New(rest.Options{
		Version:    programs.Version(),
		Home:       s.home,
		Caller:     s.caller,
		Load:       s.load,
		Operations: s.operations,
		Toolsets:   toolsets,
	})
}
