package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/catalog"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/near"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Router returns a catalog.Router that sends each call to the host that it
// concerns, or nil if no fleet is configured.
func Router(home store.Home) catalog.Router {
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
	case catalog.Run.Name, catalog.Create.Name, catalog.Clone.Name:
		return byPlacement
	case catalog.Recover.Name, catalog.Approve.Name:
		return bySearch
	case catalog.List.Name, catalog.ImageList.Name:
		return toAll
	case catalog.ImageCommit.Name:
		return byName
	case catalog.Import.Name, catalog.Export.Name, catalog.Purge.Name, catalog.View.Name:
		return byChoice
	case catalog.Matrix.Name, catalog.TokenCreate.Name, catalog.HostInfo.Name:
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

// arguments are those that bear on the choice of a host, whatever the operation.
type arguments struct {
	Host, Name, Source, Image string
	NewName                   string `json:"new_name"`
	System, IPSW              string
	Count, CPUs               int
	MemoryMB                  int `json:"memory_mb"`
	Arch                      vm.Arch
	Start                     bool

	// These name files, and would mean those of the host.
	Disk, ISO string
	CloudInit string   `json:"cloud_init"`
	Mounts    []string `json:"mounts"`
	CopyIn    []string `json:"copy_in"`
	CopyOut   []string `json:"copy_out"`
}

func (a arguments) namesFiles() bool {
	return a.Disk+a.ISO+a.CloudInit != "" || a.IPSW != "" && a.IPSW != "latest" || len(a.Mounts)+len(a.CopyIn)+len(a.CopyOut) > 0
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
	s.req.Args = withFields(req.Args, field{"host", nil})
	if routeOf(req.Op) == here && (s.args.Host == "" || strings.HasPrefix(req.Op, "job_") || req.Op == catalog.Matrix.Name) {
		return r.local.Call(ctx, s.req)
	}
	var err error
	if s.Fleet, err = r.connect(); err != nil {
		return op.Result{}, err
	}
	if s.hosts, err = s.Fleet.hosts(ctx); err != nil {
		return op.Result{}, err
	}
	return s.route(ctx)
}

func (s *session) route(ctx context.Context) (op.Result, error) {
	how := routeOf(s.req.Op)
	switch {
	case s.args.Host == "" && s.args.namesFiles():
		return op.Result{}, errdefs.New(errdefs.Unsupported, "in a fleet, the paths of this call would be those of the VM's host, not yours").
			WithHint("Move files with `mirage cp` (file_copy), or name the host whose files you mean with --on (host).")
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
	return op.Result{}, errdefs.New(errdefs.InvalidArgument, "%s acts on one host of the fleet", s.req.Op).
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
		return Host{}, errdefs.New(errdefs.NotFound, "the fleet has no host %.80q now", name).WithHint("%sSee `mirage fleet status`.", near.Suggest(name, s.hostNames()))
	}
	return Host{}, unreachable(name, errors.New("it is down or drained"))
}

// callOnOwner goes by the directory, and looks again if the VM is not where that
// said. A call that found no VM has done nothing, so this never runs one twice.
func (s *session) callOnOwner(ctx context.Context, name string) (result op.Result, err error) {
	if s.args.NewName != "" && s.req.Op == catalog.Configure.Name && !strings.EqualFold(s.args.NewName, name) {
		if err := s.checkFree(ctx, s.args.NewName); err != nil {
			return result, err
		}
	}
	v, err := s.locate(ctx, name, false)
	if err != nil {
		return result, err
	}
	if v.Host == "" {
		return s.search(ctx) // the logs of a run outlive it, and the hosts know the near matches
	}
	if result, err = s.callOn(ctx, v.Host); errdefs.Is(err, errdefs.NotFound) {
		if now, _ := s.locate(ctx, name, true); now.Host != "" && now.ID != v.ID && now.Host != v.Host {
			return s.callOn(ctx, now.Host)
		}
	}
	return result, err
}

func (s *session) search(ctx context.Context) (op.Result, error) {
	for _, host := range s.hosts {
		if s.req.Op != catalog.Logs.Name && routeOf(s.req.Op) != bySearch {
			break
		}
		if result, err := s.callOn(ctx, host.Name); !errdefs.Is(err, errdefs.NotFound) && !errdefs.Is(err, errdefs.Unavailable) {
			return result, err
		}
	}
	var names []string
	for _, v := range s.remembered() {
		names = append(names, v.Name)
	}
	return op.Result{}, errdefs.New(errdefs.NotFound, "no host that answers has %.80q", s.args.Name).
		WithHint("%sSee `mirage ls` (vm_list).", near.Suggest(s.args.Name, names))
}

func (s *session) checkFree(ctx context.Context, names ...string) error {
	all, err := s.list(ctx, catalog.ListArgs{})
	for _, name := range names {
		if taken := named(all, name); len(taken) > 0 {
			return errdefs.New(errdefs.AlreadyExists, "the VM %q exists already, on %s", taken[0].Name, taken[0].Host)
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
	result, err := catalog.CallRemote(ctx, s.local, remote{s.Fleet, host}, s.req)
	if err != nil {
		return result, err
	}
	var made struct {
		catalog.Summary
		VMs []json.RawMessage `json:"vms"`
	}
	_ = json.Unmarshal(result.Value, &made) // many results are about something else
	stamps := []field{{"host", name}}
	var vms []catalog.Summary
	if made.ID != "" && made.State != "" {
		vms = append(vms, made.Summary)
	}
	for i := range made.VMs {
		made.VMs[i] = withFields(made.VMs[i], stamps[0])
		if v := (catalog.Summary{}); s.req.Op == catalog.Clone.Name && json.Unmarshal(made.VMs[i], &v) == nil {
			vms = append(vms, v)
		}
	}
	if made.VMs != nil {
		stamps = append(stamps, field{"vms", made.VMs})
	}
	for i := range vms {
		vms[i].Host = name
	}
	if s.req.Op == catalog.Delete.Name {
		_, _ = s.list(ctx, catalog.ListArgs{}) // so that it cannot linger as unreachable
	} else if len(vms) > 0 {
		s.remember(ctx, vms...)
	}
	result.Value = withFields(result.Value, stamps...)
	return result, nil
}

// field is a member of a JSON object. A nil value removes it.
type field struct {
	name  string
	value any
}

// withFields returns what is not an object as it is.
func withFields(object json.RawMessage, changes ...field) json.RawMessage {
	var members map[string]json.RawMessage
	if json.Unmarshal(object, &members) != nil || members == nil {
		return object
	}
	for _, change := range changes {
		if delete(members, change.name); change.value != nil {
			members[change.name], _ = json.Marshal(change.value) // plain data
		}
	}
	result, _ := op.NewResult(members)
	return result.Value
}
