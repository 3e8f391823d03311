package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// Router returns a catalog.Router that sends each call to the host that it
// concerns, or nil if no fleet is configured.
func Router(home store.Home) ops.Router {
	if !Configured(home) {
		return nil
	}
	connect := sync.OnceValues(func() (*Fleet, error) { return Open(home) })
	return func(local op.Caller) op.Caller { return router{connect, local} }
}

type router struct {
	connect func() (*Fleet, error)
	local   op.Caller
}

// route says how the host of an operation is found.
type route int

const (
	// byName goes to the host of the VM in the argument name.
	byName route = iota
	// byPlacement goes to the host of the source, or to where Nomad finds room.
	byPlacement
	// bySearch tries each host, for what no list of VMs shows.
	bySearch
	// byChoice needs the caller to name a host.
	byChoice
	// toAll merges the answers of all hosts.
	toAll
	// here stays with the front, unless a host is named.
	here
)

func routeOf(operation string) route {
	switch operation {
	case ops.Run.Name, ops.Create.Name, ops.Clone.Name:
		return byPlacement
	case ops.Recover.Name, ops.Approve.Name:
		return bySearch
	case ops.List.Name, ops.ImageList.Name:
		return toAll
	case ops.ImageCommit.Name:
		return byName
	case ops.Import.Name, ops.Export.Name, ops.Purge.Name, ops.View.Name:
		return byChoice
	case ops.Matrix.Name, ops.TokenCreate.Name, ops.HostInfo.Name:
		return here
	}
	switch family, _, _ := strings.Cut(operation, "_"); family {
	case "vm", "file", "snapshot":
		return byName
	case "job", "config":
		return here
	}
	return byChoice
}

type hostKey struct{}

// session is the routing of one call.
type session struct {
	*Fleet
	local  op.Caller
	hosts  []Host
	client op.Client
	req    op.Request
	args   arguments
}

func (r router) Call(ctx context.Context, req op.Request) (op.Result, error) {
	s := &session{local: r.local, client: req.Client, req: req}
	_ = json.Unmarshal(req.Args, &s.args) // the host says what is wrong with them
	// The calls that make up another go where that one was sent.
	inherited, _ := ctx.Value(hostKey{}).(string)
	s.args.Host = cmp.Or(s.args.Host, req.Host, inherited)
	ctx = context.WithValue(ctx, hostKey{}, s.args.Host)
	s.req.Host, s.req.Args = s.args.Host, withoutHost(req.Args)
	if routeOf(req.Op) == here && (s.args.Host == "" || strings.HasPrefix(req.Op, "job_") || req.Op == ops.Matrix.Name) {
		return r.local.Call(ctx, s.req)
	}
	// A copy asks for approval on this machine, and what it replaces is in this trash.
	takesID := (req.Op == ops.Recover.Name || req.Op == ops.Purge.Name) && s.args.Name != ""
	if s.args.Host == "" && (takesID || req.Op == ops.Approve.Name) {
		if result, err := r.local.Call(ctx, s.req); !errdefs.Is(err, api.CodeNotFound) {
			return result, err
		}
	}
	var err error
	if s.Fleet, err = r.connect(); err != nil {
		return op.Result{}, err
	}
	if s.hosts, err = s.Fleet.hosts(ctx); err != nil {
		return op.Result{}, err
	}
	if names := s.newNames(); len(names) > 0 {
		release, err := s.claim(ctx, names)
		defer release()
		if err != nil {
			return op.Result{}, err
		}
	}
	return s.route(ctx)
}

func (s *session) route(ctx context.Context) (op.Result, error) {
	how := routeOf(s.req.Op)
	switch {
	case s.args.Host == "" && s.args.namesFiles():
		return op.Result{}, errdefs.New(api.CodeUnsupported, "in a fleet, the paths of this call would be those of the VM's host, not yours").
			WithHint("Move files with `mirage cp` (file_copy) or a run's --copy-in (copy_in), or name the host whose files you mean with --on (host).")
	case how == byPlacement:
		return s.place(ctx)
	case s.args.Host != "":
		return s.callOn(ctx, s.args.Host)
	case how == byName:
		return s.callOnOwner(ctx, s.args.Name)
	case how == bySearch:
		return s.search(ctx)
	case how == toAll:
		return s.merge(ctx)
	}
	return op.Result{}, errdefs.New(api.CodeInvalidArgument, "%s acts on one host of the fleet", s.req.Op).
		WithHint("Name it with --on (host): %s.", strings.Join(s.hostNames(), ", "))
}

func (s *session) hostNames() (names []string) {
	for _, host := range s.hosts {
		names = append(names, host.Name)
	}
	return names
}

func (s *session) host(name string) (Host, error) {
	if i := slices.IndexFunc(s.hosts, func(host Host) bool { return host.Name == name }); i >= 0 {
		return s.hosts[i], nil
	}
	if name == s.args.Host {
		return Host{}, errdefs.New(api.CodeNotFound, "the fleet has no host %.80q now", name).WithHint("%sSee `mirage fleet status`.", suggest.Name(name, s.hostNames()))
	}
	return Host{}, unreachable(name, errors.New("it is down or drained"))
}

// callOnOwner goes by the directory, and looks again if the VM is not where that
// said. A call that found no VM has done nothing, so this never runs one twice.
func (s *session) callOnOwner(ctx context.Context, name string) (result op.Result, err error) {
	v, err := s.locate(ctx, name, false)
	if err != nil {
		return result, err
	}
	if v.Host == "" && s.req.Op == ops.Logs.Name {
		return s.search(ctx) // the logs of a run outlive it
	} else if v.Host == "" {
		return result, s.notFound()
	}
	if result, err = s.callOn(ctx, v.Host); errdefs.Is(err, api.CodeNotFound) {
		if now, _ := s.locate(ctx, name, true); now.Host != "" && now.ID != v.ID && now.Host != v.Host {
			return s.callOn(ctx, now.Host)
		}
	}
	return result, err
}

func (s *session) search(ctx context.Context) (op.Result, error) {
	for _, host := range s.hosts {
		if result, err := s.callOn(ctx, host.Name); !errdefs.Is(err, api.CodeNotFound) && !errdefs.Is(err, api.CodeUnavailable) {
			return result, err
		}
	}
	return op.Result{}, s.notFound()
}

func (s *session) notFound() error {
	if s.req.Op == ops.Approve.Name {
		return errdefs.New(api.CodeNotFound, "no host that answers has such a request waiting").WithHint("It was answered or has expired. Repeat the call to ask again.")
	}
	var names []string
	for _, v := range s.remembered() {
		names = append(names, v.Name)
	}
	return errdefs.New(api.CodeNotFound, "no host that answers has %.80q", s.args.Name).
		WithHint("%sSee `mirage ls` (vm_list).", suggest.Name(s.args.Name, names))
}

func (s *session) checkFree(ctx context.Context, names ...string) error {
	all, err := s.list(ctx, ops.ListArgs{})
	for _, name := range names {
		if taken := named(all, name); len(taken) > 0 {
			return errdefs.New(api.CodeAlreadyExists, "the VM %q exists already, on %s", taken[0].Name, taken[0].Host)
		}
	}
	return err
}

// callOn makes the call on one host, and names that host in the result.
func (s *session) callOn(ctx context.Context, name string) (op.Result, error) {
	host, err := s.host(name)
	if err != nil {
		return op.Result{}, err
	}
	result, err := ops.CallRemote(ctx, s.local, s.remote(host), s.req)
	if err != nil {
		return result, err
	}
	result.Value = stamp(result.Value, name)
	s.learn(ctx, result.Value)
	return result, nil
}
