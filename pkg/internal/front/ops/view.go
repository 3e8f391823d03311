package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
)

// View is vm_view.
var View = &def[ViewArgs, ViewResult]{
	Info: op.Info{
		Name: "vm_view", Title: "Let a person watch", Toolset: op.Desktop, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Return the address of a web page on which a person at this host watches a VM's screen live and can take over its keyboard and " +
			"mouse, for a login, say. The page also lists the VMs with their snapshots and logs. Give the address to the user and nobody else: it " +
			"holds a token with your own permissions. It lasts until no page has been open for 30 minutes. To look yourself, use vm_screenshot.",
	},
	Resolve: func(_ context.Context, c *call, in *ViewArgs) (op.Needs, error) {
		if in.Name == "" {
			return op.Needs{}, nil
		}
		needs, err := needVM(c, &in.Name)
		if in.Stop && errdefs.Is(err, api.CodeNotFound) {
			return op.Needs{VMs: []string{in.Name}}, nil // a page outlives the VM that it was opened for
		}
		return needs, err
	},
	Run: view,
}

// ViewArgs are the arguments of vm_view.
type ViewArgs struct {
	Name string `json:"name,omitempty" desc:"The VM to show first. Default: the first that has a screen." pattern:"name"`
	Open bool   `json:"open,omitempty" desc:"Also open the page in the host's browser, if it has a desktop."`
	Stop bool   `json:"stop,omitempty" desc:"End the page instead, so that its address no longer works."`
}

// ViewResult is the result of vm_view.
type ViewResult struct {
	URL    string `json:"url,omitempty" desc:"The page's address, on the host's loopback. Absent after stop."`
	Opened bool   `json:"opened" desc:"Whether a browser has opened it."`
}

func view(ctx context.Context, c *call, in ViewArgs) (ViewResult, error) {
	viewers := viewer.In(c.Host.Home)
	if in.Stop {
		return ViewResult{}, viewers.Stop(ctx, c.Client)
	}
	url, err := viewers.Ensure(ctx, c.Client)
	if err != nil {
		return ViewResult{}, err
	}
	if in.Name != "" {
		url += "#" + in.Name
	}
	return ViewResult{URL: url, Opened: in.Open && viewer.OpenBrowser(ctx, url)}, nil
}

// viewInPlaceOfWindow shows a VM that has just started, and says where. The VM
// runs either way, so a failure is only a notice.
func viewInPlaceOfWindow(ctx context.Context, c *call, name string) (notice string) {
	page, err := view(ctx, c, ViewArgs{Name: name, Open: true})
	if err != nil {
		return "Its screen cannot be shown: " + err.Error()
	}
	return "Its screen is at " + page.URL
}
