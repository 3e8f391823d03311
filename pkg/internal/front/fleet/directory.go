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

const directoryFormat = 1

// directoryPath differs for each caller, since a profile can hide VMs.
func (c *routedCall) directoryPath() string {
	owner := sha256.Sum256([]byte(c.req.Client.Owner()))
	return filepath.Join(c.home.FleetDir(), fmt.Sprintf("directory-%x.json", owner[:8]))
}

func (c *routedCall) remembered() []api.VMSummary {
	stored, _ := hostfs.ReadJSON[directory](c.directoryPath(), directoryFormat)
	return stored.VMs
}

// writeDirectory ignores a failure, which only makes the next call ask the hosts.
func (c *routedCall) writeDirectory(vms []api.VMSummary) {
	_ = hostfs.WriteJSON(c.directoryPath(), directory{Format: directoryFormat, VMs: vms})
}

// list asks every host for its VMs. A host that does not answer keeps those that
// were seen before, as unreachable.
func (c *routedCall) list(ctx context.Context, in api.ListArgs) ([]api.VMSummary, error) {
	all, err := c.listWithItems(ctx, in)
	return all.VMs, err
}

// listWithItems is list with the items in the hosts' trash that are not VMs.
func (c *routedCall) listWithItems(ctx context.Context, in api.ListArgs) (all api.ListResult, err error) {
	in.Paging = api.Everything()
	// The front filters, since the directory needs every VM, and only it knows the unreachable ones.
	in.Labels = nil
	in.State = ""
	answers, errs := onEach(ctx, c.hosts, func(ctx context.Context, host Host) (api.ListResult, error) {
		return op.Invoke(ctx, c.remote(host), op.Request{Client: c.req.Client}, api.VMList, in)
	})
	var answered []string
	for i, answer := range answers {
		if errdefs.Is(errs[i], api.CodeUnavailable) {
			continue
		}
		if errs[i] != nil {
			return all, errs[i]
		}
		answered = append(answered, c.hosts[i].Name)
		for _, v := range answer.VMs {
			v.Host = c.hosts[i].Name
			all.VMs = append(all.VMs, v)
		}
		for _, item := range answer.Items {
			item.Host = c.hosts[i].Name
			all.Items = append(all.Items, item)
		}
	}
	if in.Deleted || in.Autostart {
		return all, nil // such a list is not what the directory holds
	}
	all.VMs = append(all.VMs, c.unreachableVMs(ctx, answered)...)
	c.writeDirectory(all.VMs)
	return all, nil
}

// unreachableVMs returns the VMs last seen on the other hosts. Those of a host that
// Nomad has forgotten are forgotten too.
func (c *routedCall) unreachableVMs(ctx context.Context, answered []string) []api.VMSummary {
	lost := slices.DeleteFunc(c.remembered(), func(v api.VMSummary) bool {
		return slices.Contains(answered, v.Host)
	})
	if len(lost) == 0 {
		return nil
	}
	if nodes, _, err := c.nomad.Nodes().List(queryOptions(ctx)); err == nil {
		lost = slices.DeleteFunc(lost, func(v api.VMSummary) bool {
			return !slices.ContainsFunc(nodes, func(node *nomad.NodeListStub) bool { return node.Name == v.Host })
		})
	}
	for i := range lost {
		lost[i].State = api.StateUnreachable
		lost[i].Reason = "its host does not answer"
	}
	return lost
}

// learn brings the directory up to date with the call's result, which names its host.
func (c *routedCall) learn(ctx context.Context, result json.RawMessage) {
	var reported struct {
		api.VMSummary
		VMs []api.VMSummary `json:"vms"`
	}
	_ = json.Unmarshal(result, &reported) // many results are about something else
	switch {
	case c.view.RemovesVM:
		_, _ = c.list(ctx, api.ListArgs{}) // so that it cannot linger as unreachable
	case len(c.view.NewNames) > 0 && len(reported.VMs) > 0:
		c.remember(ctx, reported.VMs...)
	case reported.ID != "" && reported.State != "":
		c.remember(ctx, reported.VMSummary)
	}
}

// remember notes VMs that were just made or changed.
func (c *routedCall) remember(ctx context.Context, changed ...api.VMSummary) {
	lock, err := hostfs.LockDir(ctx, c.home.FleetDir())
	if err != nil {
		return
	}
	defer lock.Close()
	others := slices.DeleteFunc(c.remembered(), func(old api.VMSummary) bool {
		return slices.ContainsFunc(changed, func(v api.VMSummary) bool {
			return v.ID == old.ID || strings.EqualFold(v.Name, old.Name)
		})
	})
	c.writeDirectory(append(others, changed...))
}

// matchingVMs returns the VMs that a name, or the start of an id, could mean.
func matchingVMs(vms []api.VMSummary, name string) []api.VMSummary {
	const shortestIDPrefix = 8
	var found []api.VMSummary
	for _, v := range vms {
		matchesID := len(name) >= shortestIDPrefix && strings.HasPrefix(v.ID, strings.ToLower(name))
		if matchesID || strings.EqualFold(v.Name, name) {
			found = append(found, v)
		}
	}
	return found
}

// locate returns the VM with this name, or the zero summary. Unless fresh is set, it asks the
// hosts only if the directory has no clear answer.
func (c *routedCall) locate(ctx context.Context, name string, fresh bool) (api.VMSummary, error) {
	found := matchingVMs(c.remembered(), name)
	if fresh || len(found) != 1 {
		all, err := c.list(ctx, api.ListArgs{})
		if err != nil {
			return api.VMSummary{}, err
		}
		found = matchingVMs(all, name)
	}
	if len(found) == 0 {
		return api.VMSummary{}, nil
	}
	if len(found) > 1 {
		const format = "both %s and %s have a VM called %s"
		return api.VMSummary{}, errdefs.New(api.CodeInvalidArgument, format, found[0].Host, found[1].Host, name).
			WithHint("Use its id, or choose with --on (host).")
	}
	return found[0], nil
}
