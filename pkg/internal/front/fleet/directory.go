package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// directory is where a caller last saw each VM. It is only a cache: it saves asking
// every host, and lets the VMs of a lost host be listed.
type directory struct {
	Format int             `json:"format"`
	VMs    []api.VMSummary `json:"vms"`
}

func (s *session) directoryPath() string {
	owner := sha256.Sum256([]byte(s.req.Client.Owner()))
	return filepath.Join(s.home.FleetDir(), fmt.Sprintf("directory-%x.json", owner[:8]))
}

func (s *session) remembered() []api.VMSummary {
	stored, _ := hostfs.ReadJSON[directory](s.directoryPath(), 1)
	return stored.VMs
}

// list asks every host for its VMs. A host that does not answer keeps those that
// were seen before, as unreachable.
func (s *session) list(ctx context.Context, in api.ListArgs) ([]api.VMSummary, error) {
	all, err := s.listWithItems(ctx, in)
	return all.VMs, err
}

// listWithItems is list with the rest of the hosts' trash.
func (s *session) listWithItems(ctx context.Context, in api.ListArgs) (all api.ListResult, err error) {
	in.Paging = api.Everything()
	answers, errs := onEach(ctx, s.hosts, func(ctx context.Context, host Host) (api.ListResult, error) {
		return op.Invoke(ctx, s.remote(host), op.Request{Client: s.req.Client}, api.VMList, in)
	})
	var answered []string
	for i, answer := range answers {
		if errs[i] == nil {
			answered = append(answered, s.hosts[i].Name)
		} else if !errdefs.Is(errs[i], api.CodeUnavailable) {
			return all, errs[i]
		}
		for _, v := range answer.VMs {
			v.Host = s.hosts[i].Name
			all.VMs = append(all.VMs, v)
		}
		for _, item := range answer.Items {
			item.Host = s.hosts[i].Name
			all.Items = append(all.Items, item)
		}
	}
	if in.Deleted || in.Autostart {
		return all, nil
	}
	all.VMs = append(all.VMs, s.unreachableVMs(ctx, answered)...)
	_ = hostfs.WriteJSON(s.directoryPath(), directory{1, all.VMs})
	return all, nil
}

// unreachableVMs returns the VMs last seen on the other hosts. Those of a host that
// Nomad has forgotten are forgotten too.
func (s *session) unreachableVMs(ctx context.Context, answered []string) []api.VMSummary {
	lost := slices.DeleteFunc(s.remembered(), func(v api.VMSummary) bool { return slices.Contains(answered, v.Host) })
	if len(lost) == 0 {
		return nil
	}
	if nodes, _, err := s.nomad.Nodes().List(reading(ctx)); err == nil {
		lost = slices.DeleteFunc(lost, func(v api.VMSummary) bool {
			return !slices.ContainsFunc(nodes, func(node *nomad.NodeListStub) bool { return node.Name == v.Host })
		})
	}
	for i := range lost {
		lost[i].State, lost[i].Reason = api.StateUnreachable, "its host does not answer"
	}
	return lost
}

// learn brings the directory up to date with the stamped result of the call.
func (s *session) learn(ctx context.Context, result json.RawMessage) {
	var told struct {
		api.VMSummary
		VMs []api.VMSummary `json:"vms"`
	}
	_ = json.Unmarshal(result, &told) // many results are about something else
	switch {
	case s.view.RemovesVM:
		_, _ = s.list(ctx, api.ListArgs{}) // so that it cannot linger as unreachable
	case len(s.view.NewNames) > 0 && len(told.VMs) > 0:
		s.remember(ctx, told.VMs...)
	case told.ID != "" && told.State != "":
		s.remember(ctx, told.VMSummary)
	}
}

// remember notes VMs that were just made or changed.
func (s *session) remember(ctx context.Context, changed ...api.VMSummary) {
	lock, err := hostfs.LockDir(ctx, s.home.FleetDir())
	if err != nil {
		return
	}
	defer lock.Close()
	others := slices.DeleteFunc(s.remembered(), func(old api.VMSummary) bool {
		return slices.ContainsFunc(changed, func(v api.VMSummary) bool { return v.ID == old.ID || strings.EqualFold(v.Name, old.Name) })
	})
	_ = hostfs.WriteJSON(s.directoryPath(), directory{1, append(others, changed...)})
}

// named returns the VMs that a name, or the start of an id, could mean.
func named(vms []api.VMSummary, name string) []api.VMSummary {
	return slices.DeleteFunc(slices.Clone(vms), func(v api.VMSummary) bool {
		return !strings.EqualFold(v.Name, name) && (len(name) < 8 || !strings.HasPrefix(v.ID, strings.ToLower(name)))
	})
}

// locate returns the VM with this name, or the zero Summary. It asks the hosts
// only if it must, or with fresh.
func (s *session) locate(ctx context.Context, name string, fresh bool) (api.VMSummary, error) {
	found := named(s.remembered(), name)
	if fresh || len(found) != 1 {
		all, err := s.list(ctx, api.ListArgs{})
		if err != nil {
			return api.VMSummary{}, err
		}
		found = named(all, name)
	}
	if len(found) > 1 {
		return api.VMSummary{}, errdefs.New(api.CodeInvalidArgument, "both %s and %s have a VM called %s", found[0].Host, found[1].Host, name).
			WithHint("Use its id, or choose with --on (host).")
	}
	return append(found, api.VMSummary{})[0], nil
}
