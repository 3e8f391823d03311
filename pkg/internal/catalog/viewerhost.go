package catalog

import (
	"context"
	"errors"
	"image"
	"io"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/audit"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/machine"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/policy"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/viewer"
)

// ViewerHost returns what a caller's page sees. Each thing that the page does
// passes the gate as the operation that it amounts to.
func ViewerHost(client op.Client) viewer.Host { return viewerHost{client} }

type viewerHost struct{ client op.Client }

// pageCall is a page's use of an operation.
type pageCall struct {
	as   op.Info
	need func(*call, *string) (op.Needs, error)
	// deliberate is false for what the page repeats by itself. That is not audited,
	// and does not ask for approval.
	deliberate bool
}

type pageArgs struct {
	Name string `json:"name,omitempty" pattern:"name"`
	// Page marks the call in the audit trail, and keeps its approval apart from a tool's.
	Page bool `json:"page"`
}

func (h viewerHost) call(ctx context.Context, p pageCall, name string, run func(*call) error) error {
	host, err := machine.Open(nil)
	if err != nil {
		return err
	}
	operation := &def[pageArgs, struct{}]{
		Info: p.as,
		Run:  func(_ context.Context, c *call, _ pageArgs) (struct{}, error) { return struct{}{}, run(c) },
	}
	if p.need != nil {
		operation.Resolve = func(_ context.Context, c *call, in *pageArgs) (op.Needs, error) { return p.need(c, &in.Name) }
	}
	gate := policy.Gate{Home: host.Home, Unattended: !p.deliberate}
	pipeline := &op.Pipeline[*machine.Host]{Host: host, Operations: []op.Operation[*machine.Host]{operation}, Gate: gate}
	if p.deliberate {
		pipeline.Recorder = audit.In(host.Home.Dir, host.Settings.Audit)
	}
	_, err = operation.Invoke(ctx, pipeline, op.Request{Client: h.client}, pageArgs{name, true})
	return err
}

// withVM is call for a look at one VM.
func (h viewerHost) withVM(ctx context.Context, p pageCall, name string, run func(*call, *store.VM) error) error {
	p.need = needVM
	return h.call(ctx, p, name, func(c *call) error {
		v, err := findVM(c, name)
		if err != nil {
			return err
		}
		return run(c, v)
	})
}

func (h viewerHost) VMs(ctx context.Context) (list []viewer.VM, err error) {
	err = h.call(ctx, pageCall{as: List.Info}, "", func(c *call) error {
		for _, v := range visibleVMs(c) {
			entry := viewer.VM{Name: v.Name, State: v.Status.State, Source: v.Source, Hardware: v.Config.Hardware}
			if v.Status.State.Live() {
				entry.Hardware = v.Status.Hardware
			}
			list = append(list, entry)
		}
		return nil
	})
	slices.SortFunc(list, func(a, b viewer.VM) int { return strings.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) })
	return list, err
}

func (h viewerHost) Snapshots(ctx context.Context, name string) (list []viewer.Snapshot, err error) {
	err = h.withVM(ctx, pageCall{as: Info.Info}, name, func(_ *call, v *store.VM) error {
		for _, snapshot := range v.Snapshots().List() {
			list = append(list, viewer.Snapshot{Name: snapshot.Name, Created: snapshot.Created, Memory: snapshot.Memory != nil})
		}
		return nil
	})
	return list, err
}

func (h viewerHost) LogDir(ctx context.Context, name string) (dir string, err error) {
	err = h.withVM(ctx, pageCall{as: Logs.Info}, name, func(_ *call, v *store.VM) error {
		dir = v.LogDir()
		return nil
	})
	return dir, err
}

func (h viewerHost) connect(ctx context.Context, name string, deliberate bool) (guest *machine.Guest, err error) {
	err = h.withVM(ctx, pageCall{as: Screenshot.Info, deliberate: deliberate}, name, func(c *call, v *store.VM) (err error) {
		if !v.Status.State.Live() {
			return machine.NotRunning(v)
		}
		guest, err = c.Host.Connect(ctx, v)
		return err
	})
	return guest, err
}

func (h viewerHost) Thumbnail(ctx context.Context, name string, view screen.View) (*image.RGBA, error) {
	guest, err := h.connect(ctx, name, false)
	if err != nil {
		return nil, err
	}
	defer guest.Close()
	picture, _, err := guest.Screenshot(ctx, view)
	return picture, err
}

func (h viewerHost) Screen(ctx context.Context, name string) (screen.Screen, error) {
	guest, err := h.connect(ctx, name, true)
	if err != nil {
		return nil, err
	}
	display, err := guest.Screen(ctx)
	if err != nil {
		_ = guest.Close()
		return nil, err
	}
	return ownedScreen{display, guest}, nil
}

// ownedScreen closes the connection that a screen travels on along with it.
type ownedScreen struct {
	screen.Screen
	connection io.Closer
}

func (s ownedScreen) Close() error { return errors.Join(s.Screen.Close(), s.connection.Close()) }

func (h viewerHost) TakeOver(ctx context.Context, name string) error {
	return h.call(ctx, pageCall{as: Input.Info, need: needRunning, deliberate: true}, name, func(*call) error { return nil })
}

func (h viewerHost) KeepWatching(ctx context.Context, name string) error {
	return h.keep(ctx, pageCall{as: Screenshot.Info, need: needVM}, name)
}

func (h viewerHost) KeepControl(ctx context.Context, name string) error {
	return h.keep(ctx, pageCall{as: Input.Info, need: needRunning}, name)
}

// keep takes the approval that began something to hold for as long as that lasts.
func (h viewerHost) keep(ctx context.Context, p pageCall, name string) error {
	if err := h.call(ctx, p, name, func(*call) error { return nil }); !errdefs.Is(err, errdefs.ApprovalRequired) {
		return err
	}
	return nil
}
