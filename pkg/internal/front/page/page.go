// Package page gives a viewer's page its view of the VMs. Each thing that the page does
// passes the gate as the operation that it amounts to, for the caller who asked for the page.
package page

import (
	"context"
	"image"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Serve is the main function of a viewer's process. name is the one that it was started with.
func Serve(ctx context.Context, name string) error {
	home, err := store.Locate()
	if err != nil {
		return err
	}
	return viewer.In(home).Serve(ctx, name, New)
}

// New returns what a caller's page sees. id is the page's.
func New(client op.Client, id string) viewer.Backend {
	return &page{client: client, id: id, attempts: map[string]*attempts{}}
}

type page struct {
	client op.Client
	id     string

	mu sync.Mutex
	// attempts has an entry for the id of each VM whose screen the page has asked for.
	attempts map[string]*attempts
}

func (p *page) run(ctx context.Context, use ops.PageUse, attendance engine.Attendance) error {
	use.Page = p.id
	return engine.RunForPage(ctx, p.client, use, attendance)
}

// look runs something that the page fetches by itself.
func (p *page) look(
	ctx context.Context, as api.Named, vmName string, work func(*ops.Call, *store.VM) error,
) error {
	return p.run(ctx, ops.PageUse{As: as, VM: vmName, Work: work}, engine.Attendance{})
}

func (p *page) VMs(ctx context.Context) (list []viewer.VM, err error) {
	err = p.look(ctx, api.VMList, "", func(c *ops.Call, _ *store.VM) error {
		for _, v := range c.VisibleVMs() {
			entry := viewer.VM{
				ID:       v.ID,
				Name:     v.Name,
				State:    v.Status.State,
				Source:   v.Source,
				Hardware: v.Config.Hardware,
			}
			if v.Status.State.Live() {
				entry.Hardware = v.Status.Hardware
			}
			list = append(list, entry)
		}
		return nil
	})
	slices.SortFunc(list, func(a, b viewer.VM) int {
		return strings.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name))
	})
	return list, err
}

func (p *page) Snapshots(ctx context.Context, name string) (list []viewer.Snapshot, err error) {
	err = p.look(ctx, api.VMInfo, name, func(_ *ops.Call, v *store.VM) error {
		for _, snapshot := range v.Snapshots().List() {
			list = append(list, viewer.Snapshot{
				Name:    snapshot.Name,
				Created: snapshot.Created,
				Memory:  snapshot.Memory != nil,
			})
		}
		return nil
	})
	return list, err
}

func (p *page) LogDir(ctx context.Context, name string) (dir string, err error) {
	err = p.look(ctx, api.VMLogs, name, func(_ *ops.Call, v *store.VM) error {
		dir = v.LogDir()
		return nil
	})
	return dir, err
}

func (p *page) Thumbnail(ctx context.Context, name string, view screen.View) (picture *image.RGBA, err error) {
	err = p.look(ctx, api.VMScreenshot, name, func(c *ops.Call, v *store.VM) error {
		guest, err := connectWithoutWaking(ctx, c, v)
		if err != nil {
			return err
		}
		defer guest.Close()
		picture, _, err = guest.Screenshot(ctx, view)
		return err
	})
	return picture, err
}

func connectWithoutWaking(ctx context.Context, c *ops.Call, v *store.VM) (*machine.Guest, error) {
	if !v.Status.State.Live() {
		return nil, machine.NotRunning(v)
	}
	return c.VMs.Connect(ctx, v)
}

func (p *page) End(ctx context.Context) error {
	home, err := store.Locate()
	if err != nil {
		return err
	}
	return approval.In(home).WithdrawPage(ctx, p.id)
}
