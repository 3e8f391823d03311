package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// Router sends each call to the host that it concerns. It goes by the operation's op.Route.
type Router struct {
	// open reaches Nomad only for the first call that needs it.
	open func() (*Fleet, error)
}

// NewRouter returns the router of a home for which a fleet is Configured.
func NewRouter(home store.Home) *Router {
	return &Router{open: sync.OnceValues(func() (*Fleet, error) { return Open(home) })}
}

// Front is the machine on which a call was made.
type Front interface {
	// Call runs a request there.
	op.Caller
	// Relay makes the call on a host, with whatever part of it belongs on the front.
	Relay(ctx context.Context, host op.Remote, req op.Request) (op.Result, error)
}

// routedCall is one call on its way to a host, with what the front has learnt for it.
type routedCall struct {
	*Fleet
	front Front
	// hosts are those that Nomad listed for this call.
	hosts     []Host
	operation op.Description
	req       op.Request
	view      op.FleetView
	// name is the argument of that name, if the call has one.
	name string
	// frontErr is the front's own answer, if that was asked first and had nothing.
	frontErr error
}

// Route makes one call, here or on a host.
func (r *Router) Route(
	ctx context.Context, operation op.Description, req op.Request, front Front,
) (op.Result, error) {
	var args struct {
		Host string `json:"host"`
		Name string `json:"name"`
	}
	_ = json.Unmarshal(req.Args, &args) // the host says what is wrong with them
	req.Host = cmp.Or(args.Host, req.Host)
	req.Args = withoutHost(req.Args)
	view, err := operation.FleetView(req.Args)
	if err != nil {
		return op.Result{}, err
	}
	if view.Refusal != nil {
		return op.Result{}, view.Refusal
	}
	c := &routedCall{
		front:     front,
		operation: operation,
		req:       req,
		view:      view,
		name:      args.Name,
	}

	route := operation.Facts().Route
	if view.NeedsHost {
		route = op.ToChosen
	}
	if route == op.ToFront || (route == op.ToFrontUnlessChosen && req.Host == "") {
		return front.Call(ctx, req)
	}
	// A copy asks for approval on this machine, and what it replaces is in this trash.
	mayBeHere := route == op.ToFrontThenAny || (route == op.ToFrontThenChosen && c.name != "")
	if mayBeHere && req.Host == "" {
		result, err := front.Call(ctx, req)
		if !errdefs.Is(err, api.CodeNotFound) {
			return result, err
		}
		c.frontErr = err
	}

	c.Fleet, err = r.open()
	if err != nil {
		return op.Result{}, err
	}
	c.hosts, err = c.listHosts(ctx)
	if err != nil {
		return op.Result{}, err
	}
	if names := c.newNames(); len(names) > 0 {
		release, err := c.claim(ctx, names)
		defer release()
		if err != nil {
			return op.Result{}, err
		}
	}
	return c.toHosts(ctx, route)
}

// toHosts makes a call that the front does not answer itself.
func (c *routedCall) toHosts(ctx context.Context, route op.Route) (op.Result, error) {
	if c.req.Host != "" {
		return c.callOn(ctx, c.req.Host)
	}
	if route != op.ToChosen && c.operation.Contents().NamesHostPath(c.req.Args) {
		const message = "in a fleet, the paths of this call would be those of the VM's host, not yours"
		return op.Result{}, errdefs.New(api.CodeUnsupported, message).
			WithHint("Move files with `mirage cp` (file_copy) or a run's --copy-in (copy_in), " +
				"or name the host whose files you mean with --on (host).")
	}
	switch route {
	case op.ToPlacement:
		return c.place(ctx)
	case op.ToOwner, op.ToOwnerOrAny:
		return c.callOnOwner(ctx, route == op.ToOwnerOrAny)
	case op.ToFrontThenAny:
		return c.search(ctx)
	case op.ToAllForVMs:
		return c.mergeVMs(ctx)
	case op.ToAllForImages:
		return c.mergeImages(ctx)
	default:
		return op.Result{}, errdefs.New(api.CodeInvalidArgument, "%s acts on one host of the fleet", c.req.Op).
			WithHint("Name it with --on (host): %s.", strings.Join(c.hostNames(), ", "))
	}
}

func (c *routedCall) hostNames() []string {
	var names []string
	for _, host := range c.hosts {
		names = append(names, host.Name)
	}
	return names
}

func (c *routedCall) host(name string) (Host, error) {
	if i := slices.IndexFunc(c.hosts, func(host Host) bool { return host.Name == name }); i >= 0 {
		return c.hosts[i], nil
	}
	if name == c.req.Host {
		return Host{}, errdefs.New(api.CodeNotFound, "the fleet has no host %.80q now", name).
			WithHint("%sSee `mirage fleet status`.", suggest.Name(name, c.hostNames()))
	}
	return Host{}, unreachable(name, errors.New("it is down or drained"))
}

// callOnOwner goes by the directory, and looks again if the VM is not where that
// said. A call that found no VM has done nothing, so this never runs one twice.
func (c *routedCall) callOnOwner(ctx context.Context, orAny bool) (op.Result, error) {
	v, err := c.locate(ctx, c.name, false)
	if err != nil {
		return op.Result{}, err
	}
	if v.Host == "" && orAny {
		return c.search(ctx)
	}
	if v.Host == "" {
		return op.Result{}, c.notFound()
	}
	result, err := c.callOn(ctx, v.Host)
	if !errdefs.Is(err, api.CodeNotFound) {
		return result, err
	}
	now, _ := c.locate(ctx, c.name, true)
	if now.Host != "" && now.ID != v.ID && now.Host != v.Host {
		return c.callOn(ctx, now.Host)
	}
	return result, err
}

// search tries one host after another, until one that answers has what the call names.
func (c *routedCall) search(ctx context.Context) (op.Result, error) {
	for _, host := range c.hosts {
		result, err := c.callOn(ctx, host.Name)
		if !errdefs.Is(err, api.CodeNotFound) && !errdefs.Is(err, api.CodeUnavailable) {
			return result, err
		}
	}
	return op.Result{}, c.notFound()
}

func (c *routedCall) notFound() error {
	// The call is about something other than a VM, which the front's answer describes.
	if c.name == "" && c.frontErr != nil {
		return fmt.Errorf("here and on each host that answers, %w", c.frontErr)
	}
	var names []string
	for _, v := range c.remembered() {
		names = append(names, v.Name)
	}
	return errdefs.New(api.CodeNotFound, "no host that answers has %.80q", c.name).
		WithHint("%sSee `mirage ls` (vm_list).", suggest.Name(c.name, names))
}

// callOn makes the call on one host, and names that host in the result.
func (c *routedCall) callOn(ctx context.Context, name string) (op.Result, error) {
	host, err := c.host(name)
	if err != nil {
		return op.Result{}, err
	}
	result, err := c.front.Relay(ctx, c.remote(host), c.req)
	if err != nil {
		return result, err
	}
	result.Value = addHost(result.Value, name)
	c.learn(ctx, result.Value)
	return result, nil
}
