package mcpserver

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// DefaultToolsets are offered when none are named.
func DefaultToolsets() []op.Toolset { return []op.Toolset{op.VM, op.Jobs, op.Files, op.Desktop} }

// AllToolsets lists every toolset.
func AllToolsets() []op.Toolset { return append(DefaultToolsets(), op.Manage, op.Images) }

// ParseToolsets reads names between commas, among which "default" and "all" stand
// for several. The jobs always come along, since any call can become one.
func ParseToolsets(list string) ([]op.Toolset, error) {
	toolsets := []op.Toolset{op.Jobs}
	for word := range strings.SplitSeq(list, ",") {
		name := op.Toolset(strings.ToLower(strings.TrimSpace(word)))
		switch {
		case name == "default":
			toolsets = append(toolsets, DefaultToolsets()...)
		case name == "all":
			toolsets = append(toolsets, AllToolsets()...)
		case slices.Contains(AllToolsets(), name):
			toolsets = append(toolsets, name)
		default:
			return nil, errdefs.New(api.CodeInvalidArgument, "there is no toolset %q", word).
				WithHint("Give all, default, or some of %v between commas.", AllToolsets())
		}
	}
	return toolsets, nil
}

// toolsetsLeftOut is a line for the instructions, so that a model can ask for more tools.
func (o Options) toolsetsLeftOut() string {
	var missing []string
	for _, toolset := range AllToolsets() {
		if !slices.Contains(o.Toolsets, toolset) {
			missing = append(missing, string(toolset))
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return "\n- Not offered here, by --toolsets: " + strings.Join(missing, ", ") +
		". If you need one, ask the person to add it."
}
