package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Status is the state of a fleet.
type Status struct {
	Hosts []HostStatus `json:"hosts"`
	// Waiting counts the requests that queue for room.
	Waiting int `json:"waiting"`
}

// HostStatus is the state of one of Nomad's nodes.
type HostStatus struct {
	Name string `json:"name"`
	// State is ready, draining, ineligible or unreachable.
	State       string   `json:"state"`
	Reason      string   `json:"reason,omitempty"`
	OS          string   `json:"os,omitempty"`
	Arch        api.Arch `json:"arch,omitempty"`
	Accelerator string   `json:"accelerator,omitempty"`
	Version     string   `json:"version,omitempty"`
	// Allocations counts its running VMs as Nomad sees them.
	Allocations int `json:"allocations"`
	// Warning says why Nomad can place no VM there, whatever its state.
	Warning string `json:"warning,omitempty"`
}

// isVMJob is the part of a Nomad filter that selects the jobs of tickets.
const isVMJob = `JobID matches "^` + jobPrefix + `"`

// Status asks Nomad and every host.
func (f *Fleet) Status(ctx context.Context, client op.Client) (status Status, err error) {
	hosts, err := f.listHosts(ctx)
	if err != nil {
		return status, err
	}
	withResources := queryOptions(ctx)
	withResources.Params = map[string]string{"resources": "true"}
	nodes, _, err := f.nomad.Nodes().List(withResources)
	if err != nil {
		return status, nomadError(err)
	}
	running := queryOptions(ctx)
	running.Filter = isVMJob +
		` and (ClientStatus == "running" or ClientStatus == "pending" or ClientStatus == "unknown")`
	allocations, _, err := f.nomad.Allocations().List(running)
	if err != nil {
		return status, nomadError(err)
	}
	infos, errs := onEach(ctx, hosts, func(ctx context.Context, host Host) (api.HostInfoResult, error) {
		return op.Invoke(ctx, f.remote(host), op.Request{Client: client}, api.HostInfo, api.HostInfoArgs{})
	})
	for _, node := range nodes {
		host := withoutEndpoint(node.Name)
		if i := slices.IndexFunc(hosts, func(h Host) bool { return h.NodeID == node.ID }); i >= 0 {
			host = asAnswered(node.Name, infos[i], errs[i])
		}
		if node.Drain {
			host.State = "draining"
		} else if node.SchedulingEligibility != "eligible" {
			host.State = "ineligible"
		}
		host.Warning = cpuWarning(node)
		for _, allocation := range allocations {
			if allocation.NodeID == node.ID {
				host.Allocations++
			}
		}
		status.Hosts = append(status.Hosts, host)
	}
	slices.SortFunc(status.Hosts, func(a, b HostStatus) int { return strings.Compare(a.Name, b.Name) })

	queued := queryOptions(ctx)
	queued.Filter = isVMJob + ` and Status == "blocked"`
	evaluations, _, err := f.nomad.Evaluations().List(queued)
	if err != nil {
		return status, nomadError(err)
	}
	status.Waiting = len(evaluations)
	return status, nil
}

func withoutEndpoint(name string) HostStatus {
	return HostStatus{
		Name:   name,
		State:  "unreachable",
		Reason: "it runs no endpoint; see `nomad job status " + serviceName + "`",
	}
}

// asAnswered returns the state of a host by how it answered when asked about itself.
func asAnswered(name string, info api.HostInfoResult, err error) HostStatus {
	if err != nil {
		return HostStatus{Name: name, State: "unreachable", Reason: err.Error()}
	}
	return HostStatus{
		Name:        name,
		State:       "ready",
		OS:          info.OS,
		Arch:        info.Arch,
		Accelerator: info.Accelerator,
		Version:     info.Version,
	}
}

// cpuWarning is for a node too small for a VM of one CPU. That is Nomad's mistake: it
// measures Macs from the M4 on at a few MHz.
func cpuWarning(node *nomad.NodeListStub) string {
	if node.NodeResources == nil || node.NodeResources.Cpu.CpuShares >= mhzPerCPU {
		return ""
	}
	return fmt.Sprintf("Nomad counts only %d MHz on it, and each CPU of a VM needs %d. "+
		"Set cpu_total_compute in the client block of its Nomad configuration, and restart Nomad there.",
		node.NodeResources.Cpu.CpuShares, mhzPerCPU)
}
