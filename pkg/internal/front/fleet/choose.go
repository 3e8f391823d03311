package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// place routes a call that makes VMs. A copy stays with the disk that it copies;
// a VM from an image goes where Nomad finds room.
func (s *session) place(ctx context.Context) (op.Result, error) {
	source := cmp.Or(s.args.Source, s.args.Image)
	if name, _, _ := strings.Cut(source, "@"); s.args.Host == "" && source != machine.DefaultImage && vm.CheckName(name) == nil {
		v, err := s.locate(ctx, name, true)
		if err != nil {
			return op.Result{}, err
		}
		if v.Host != "" {
			return s.callOn(ctx, v.Host)
		}
	}
	if s.args.Host != "" {
		return s.callOn(ctx, s.args.Host)
	}
	ticket, preference, err := s.ticketFor(ctx, source)
	if err != nil {
		return op.Result{}, err
	}
	nodeID, err := s.Place(ctx, ticket, preference)
	if err != nil {
		return op.Result{}, err
	}
	if s.hosts, err = s.Fleet.hosts(ctx); err != nil { // the wait may have been long
		return op.Result{}, err
	}
	i := slices.IndexFunc(s.hosts, func(host Host) bool { return host.NodeID == nodeID })
	if i < 0 {
		return op.Result{}, errdefs.New(api.CodeUnavailable, "Nomad chose node %.8s, whose endpoint is not running", nodeID).WithHint("Nothing was done. See `mirage fleet status`.")
	}
	if s.req.Ticket, err = json.Marshal(ticket); err != nil {
		return op.Result{}, err
	}
	return s.callOn(ctx, s.hosts[i].Name)
}

// ticketFor sizes a VM by this front's settings. If its host makes it larger, the
// host asks for more room.
func (s *session) ticketFor(ctx context.Context, image string) (Ticket, Preference, error) {
	settings, err := config.Load(s.home)
	ticket := Ticket{ID: vm.NewID(), VM: s.args.Name, OS: api.Linux, Arch: s.args.Arch}
	if s.args.IPSW != "" || strings.HasPrefix(s.args.System, "macos") {
		ticket.OS = api.MacOS
	}
	var preference Preference
	size := settings.Sizes.Linux
	if s.args.System+s.args.IPSW == "" && (image == "" || image == machine.DefaultImage) {
		size = settings.Sizes.Default
	} else if image != "" {
		preference = s.findImage(ctx, image, &ticket)
	}
	if ticket.OS == api.MacOS {
		size = settings.Sizes.MacOS
	}
	// A VM that stays stopped needs a host, and no room there.
	if s.req.Op == ops.Run.Name || s.args.Start || s.args.IPSW != "" {
		ticket.CPUs, ticket.MemoryMB = cmp.Or(s.args.CPUs, size.CPUs), cmp.Or(s.args.MemoryMB, size.MemoryMB)
	}
	return ticket, preference, err
}

// findImage learns from the hosts that have an image what kind of guest it is.
func (s *session) findImage(ctx context.Context, name string, ticket *Ticket) (preference Preference) {
	images, _ := s.images(ctx)
	for _, image := range images.Images {
		if host, err := s.host(image.Host); err == nil && (strings.EqualFold(image.Name, name) || image.Name == name+":latest") {
			preference.HaveImage = append(preference.HaveImage, host.NodeID)
			// No registry has a local name, so then no other host will do.
			ticket.OS, preference.NeedsImage = cmp.Or(image.OS, ticket.OS), !strings.ContainsAny(image.Name, ":/@")
		}
	}
	return preference
}
