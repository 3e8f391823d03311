package ops

import (
	"context"
	"image"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// ViewerHost returns what a caller's page sees. Each thing that the page does
// passes the gate as the operation that it amounts to. page is its id.
func ViewerHost(client op.Client, page string) viewer.Host {
	return &viewerHost{client: client, page: page, attempts: map[string]*attempts{}}
}

type viewerHost struct {
	client op.Client
	page   string

	mu sync.Mutex
	// attempts has an entry for the id of each VM whose screen the page has asked for.
	attempts map[string]*attempts
}

// pageCall is a page's use of an operation. What the page fetches by itself neither
// asks nor records.
type pageCall struct {
	as   op.Info
	need func(*call, *string) (op.Needs, error)
	// vm, if set, is the VM that is meant, whichever has its name now.
	vm *op.Target
	// asks says that the call may file a request for approval, and spend the answer.
	asks bool
	// records, if set, chooses the outcomes that go to the audit trail.
	records func(outcome error) bool
}

// selective is a recorder that passes over some outcomes.
type selective struct {
	op.Recorder
	records func(outcome error) bool
}

func (s selective) End(intent op.Intent, result op.Result, outcome error) {
	if s.records(outcome) {
		s.Recorder.End(intent, result, outcome)
	}
}

type pageArgs struct {
	Name string `json:"name,omitempty" pattern:"name"`
	// Page marks the call in the audit trail, and keeps its approval apart from a tool's.
	Page bool `json:"page"`
}

func (h *viewerHost) call(ctx context.Context, p pageCall, name string, run func(*call) error) error {
	host, err := machine.Open(nil)
	if err != nil {
		return err
	}
	operation := &def[pageArgs, struct{}]{
		Info: p.as,
		Run:  func(_ context.Context, c *call, _ pageArgs) (struct{}, error) { return struct{}{}, run(c) },
	}
	if p.need != nil {
		operation.Resolve = func(_ context.Context, c *call, in *pageArgs) (op.Needs, error) {
			c.Pins.Pin(op.PageTarget, "", h.page)
			if p.vm != nil {
				c.Pins.Pin(p.vm.Kind, p.vm.Name, p.vm.ID)
			}
			return p.need(c, &in.Name)
		}
	}
	gate := policy.Gate{Home: host.Home, Unattended: !p.asks}
	pipeline := &op.Pipeline[*machine.Host]{Host: host, Operations: []op.Operation[*machine.Host]{operation}, Gate: gate}
	if p.records != nil {
		pipeline.Recorder = selective{audit.In(host.Home, host.Settings.Audit), p.records}
	}
	_, err = operation.Invoke(ctx, pipeline, op.Request{Client: h.client}, pageArgs{name, true})
	return err
}

// withVM is call for a look at one VM.
func (h *viewerHost) withVM(ctx context.Context, p pageCall, name string, run func(*call, *store.VM) error) error {
	p.need = needVM
	return h.call(ctx, p, name, func(c *call) error {
		v, err := findVM(c, name)
		if err != nil {
			return err
		}
		return run(c, v)
	})
}

func (h *viewerHost) VMs(ctx context.Context) (list []viewer.VM, err error) {
	err = h.call(ctx, pageCall{as: List.Info}, "", func(c *call) error {
		for _, v := range visibleVMs(c) {
			entry := viewer.VM{ID: v.ID, Name: v.Name, State: v.Status.State, Source: v.Source, Hardware: v.Config.Hardware}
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

func (h *viewerHost) Snapshots(ctx context.Context, name string) (list []viewer.Snapshot, err error) {
	err = h.withVM(ctx, pageCall{as: Info.Info}, name, func(_ *call, v *store.VM) error {
		for _, snapshot := range v.Snapshots().List() {
			list = append(list, viewer.Snapshot{Name: snapshot.Name, Created: snapshot.Created, Memory: snapshot.Memory != nil})
		}
		return nil
	})
	return list, err
}

func (h *viewerHost) LogDir(ctx context.Context, name string) (dir string, err error) {
	err = h.withVM(ctx, pageCall{as: Logs.Info}, name, func(_ *call, v *store.VM) error {
		dir = v.LogDir()
		return nil
	})
	return dir, err
}

// connectLive is Connect without waking a VM.
func connectLive(ctx context.Context, c *call, v *store.VM) (*machine.Guest, error) {
	if !v.Status.State.Live() {
		return nil, machine.NotRunning(v)
	}
	return c.Host.Connect(ctx, v)
}

func (h *viewerHost) Thumbnail(ctx context.Context, name string, view screen.View) (picture *image.RGBA, err error) {
	err = h.withVM(ctx, pageCall{as: Screenshot.Info}, name, func(c *call, v *store.VM) error {
		guest, err := connectLive(ctx, c, v)
		if err != nil {
			return err
		}
		defer guest.Close()
		picture, _, err = guest.Screenshot(ctx, view)
		return err
	})
	return picture, err
}

func (h *viewerHost) End(ctx context.Context) error {
	home, err := store.Locate()
	if err != nil {
		return err
	}
	return approval.In(home).WithdrawPage(ctx, h.page)
}
