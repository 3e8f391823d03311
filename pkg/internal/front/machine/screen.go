package machine

import (
	"context"
	"image"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/screen/macagent"
	"github.com/mirage/mirage/pkg/internal/screen/rfb"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Screen connects to the VM's display, keyboard and pointer.
func (g *Guest) Screen(ctx context.Context) (screen.Screen, error) {
	if g.VM.Status.Hardware.Display == (vm.Display{}) {
		return nil, errdefs.New(api.CodeUnsupported, "%s has no display", g.VM.Name).
			WithHint("Give it one with `mirage set %s --display 1280x800` (vm_configure), then restart it.", g.VM.Name)
	}
	// A Mac's VNC server is opt-in, and the agent can do without it.
	agentServesScreen := g.VM.Config.System().AgentServesScreen && g.VM.Config.Agent
	if agentServesScreen && !g.VM.Status.Hardware.Extras.VNC {
		return macagent.New(g.VM.Name, g.Exec), nil
	}
	conn, password, err := g.Supervisor.Open(ctx, control.Screen)
	if agentServesScreen && errdefs.Is(err, api.CodeUnsupported) {
		return macagent.New(g.VM.Name, g.Exec), nil
	}
	if err != nil {
		return nil, err
	}
	return rfb.Connect(ctx, conn, password)
}

// Screenshot returns a view of what the screen shows now, by the quickest way there is.
func (g *Guest) Screenshot(ctx context.Context, view screen.View) (*image.RGBA, screen.Origin, error) {
	ppm, _, err := g.Supervisor.Open(ctx, control.Screenshot)
	if err == nil {
		defer ppm.Close()
		return view.RenderPPM(ppm)
	}
	if !errdefs.Is(err, api.CodeUnsupported) {
		return nil, screen.Origin{}, err
	}
	frame, err := g.captureFrame(ctx)
	if err != nil {
		return nil, screen.Origin{}, err
	}
	return view.Render(frame)
}

func (g *Guest) captureFrame(ctx context.Context) (*image.RGBA, error) {
	display, err := g.Screen(ctx)
	if err != nil {
		return nil, err
	}
	defer display.Close()
	return display.Capture(ctx)
}
