package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// place routes a call that makes VMs. A copy stays with the disk that it copies;
// a VM from an image goes where Nomad finds room.
func (c *routedCall) place(ctx context.Context) (op.Result, error) {
	source := c.view.Placement.Source
	name, _, _ := strings.Cut(source, "@")
	if source != images.Default && vm.CheckName(name) == nil {
		v, err := c.locate(ctx, name, true)
		if err != nil {
			return op.Result{}, err
		}
		if v.Host != "" {
			return c.callOn(ctx, v.Host)
		}
	}

	ticket, preference, err := c.ticketFor(ctx, c.view.Placement)
	if err != nil {
		return op.Result{}, err
	}
	nodeID, err := c.Place(ctx, ticket, preference)
	if err != nil {
		return op.Result{}, err
	}
	// The wait may have been long.
	c.hosts, err = c.listHosts(ctx)
	if err != nil {
		return op.Result{}, err
	}
	i := slices.IndexFunc(c.hosts, func(host Host) bool { return host.NodeID == nodeID })
	if i < 0 {
		const format = "Nomad chose node %.8s, whose endpoint is not running"
		return op.Result{}, errdefs.New(api.CodeUnavailable, format, nodeID).
			WithHint("Nothing was done. See `mirage fleet status`.")
	}
	c.req.Ticket = op.Encode(ticket)
	return c.callOn(ctx, c.hosts[i].Name)
}

// ticketFor sizes a VM by this front's settings. If its host makes it larger, the
// host asks for more room.
func (c *routedCall) ticketFor(ctx context.Context, wanted op.Placement) (Ticket, Preference, error) {
	settings, err := config.Load(c.home)
	if err != nil {
		return Ticket{}, Preference{}, err
	}
	ticket := Ticket{ID: vm.NewID(), VM: c.name, OS: wanted.OS, Arch: wanted.Arch}
	isDefault := !wanted.FromMedium && (wanted.Source == "" || images.IsDefault(wanted.Source))
	var preference Preference
	if !isDefault && wanted.Source != "" {
		preference = c.findImage(ctx, wanted.Source, &ticket)
	}
	if wanted.Runs {
		size := settings.Sizes.For(ticket.OS, isDefault)
		ticket.CPUs = cmp.Or(wanted.CPUs, size.CPUs)
		ticket.MemoryMB = cmp.Or(wanted.MemoryMB, size.MemoryMB)
	}
	return ticket, preference, nil
}

// findImage learns from the hosts that have an image what kind of guest it is.
func (c *routedCall) findImage(ctx context.Context, name string, ticket *Ticket) Preference {
	var preference Preference
	var haveLocal []string
	all, _ := c.images(ctx)
	for _, image := range all.Images {
		host, err := c.host(image.Host)
		isNamed := images.SameName(image.Name, name)
		if err != nil || !isNamed {
			continue
		}
		ticket.OS = cmp.Or(image.OS, ticket.OS)
		preference.HaveImage = append(preference.HaveImage, host.NodeID)
		// An older host does not say which images are local, and has only bare names for those.
		if image.Local || !strings.ContainsAny(image.Name, ":/@") {
			haveLocal = append(haveLocal, host.NodeID)
		}
	}
	// A local name wins over a registry's, so then no other host will do.
	if len(haveLocal) > 0 {
		return Preference{HaveImage: haveLocal, NeedsImage: true}
	}
	return preference
}
