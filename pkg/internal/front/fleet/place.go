package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	jobPrefix = "mirage-vm-"
	// mhzPerCPU is what Nomad books for one of a VM's processors.
	mhzPerCPU = 1000
	// leastMHz is booked for a ticket without CPUs, as for a VM that stays stopped.
	leastMHz = 10
	// noSlot stands in for the port of a guest that needs none of macOSSlots.
	noSlot = 0
	// overheadMB is booked for the supervisor and the hypervisor.
	overheadMB = 64
)

// macOSSlots are two ports that nothing listens on. A macOS guest reserves either,
// which is how Nomad keeps a Mac to two of them.
var macOSSlots = []int{48701, 48702}

// Ticket is a claim to room for one VM. Nomad runs Hold for it on the host that
// it chooses, and the room is booked for as long as that runs.
type Ticket struct {
	ID       string   `json:"id"`
	VM       string   `json:"vm,omitempty"`
	OS       api.OS   `json:"os"`
	Arch     api.Arch `json:"arch,omitempty"`
	CPUs     int      `json:"cpus"`
	MemoryMB int      `json:"memory_mb"`
}

// covers reports whether the ticket books enough for a VM. The zero ticket books nothing.
func (t Ticket) covers(hardware vm.Hardware) bool {
	lacksSlot := hardware.System().NeedsSlot && !vm.SystemOf(t.OS).NeedsSlot
	return t.ID != "" && t.CPUs >= hardware.CPUs && t.MemoryMB >= hardware.MemoryMB && !lacksSlot
}

// Preference narrows the choice of a host, by the ids of Nomad's nodes.
type Preference struct {
	// Only is the one host that will do.
	Only string
	// HaveImage are the hosts that need no download. With NeedsImage, only they
	// will do.
	HaveImage  []string
	NeedsImage bool
}

// jobs returns the Nomad jobs of which any one would honour the ticket. A guest that needs a
// slot has one for each slot, since a job can reserve only a fixed port.
func (t Ticket) jobs(preference Preference) []*nomad.Job {
	ports := []int{noSlot}
	if vm.SystemOf(t.OS).NeedsSlot {
		ports = macOSSlots
	}
	var jobs []*nomad.Job
	for i, port := range ports {
		jobs = append(jobs, &nomad.Job{
			ID:          new(fmt.Sprintf("%s%s-%d", jobPrefix, t.ID, i)),
			Type:        new(nomad.JobTypeBatch),
			Datacenters: []string{"*"},
			Meta:        map[string]string{"vm": t.VM},
			TaskGroups:  []*nomad.TaskGroup{t.group(port, preference)},
		})
	}
	return jobs
}

// group returns the task group that runs Hold for the ticket, once, on a host that suits it.
func (t Ticket) group(slotPort int, preference Preference) *nomad.TaskGroup {
	group := hostGroup(max(t.CPUs*mhzPerCPU, leastMHz), t.MemoryMB+overheadMB, "fleet", "hold", t.ID)
	group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
	group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	if slotPort != noSlot {
		group.Constrain(nomad.NewConstraint(meta(metaMacOS), "=", "true"))
		slot := nomad.Port{Label: "macos_slot", Value: slotPort}
		group.Networks = []*nomad.NetworkResource{{ReservedPorts: []nomad.Port{slot}}}
	}

	const nodeID = "${node.unique.id}"
	if preference.Only != "" {
		group.Constrain(nomad.NewConstraint(nodeID, "=", preference.Only))
	} else if t.Arch != "" {
		group.Constrain(nomad.NewConstraint("${attr.cpu.arch}", "=", string(t.Arch)))
	}
	haveImage := strings.Join(preference.HaveImage, ",")
	if preference.NeedsImage {
		group.Constrain(nomad.NewConstraint(nodeID, nomad.ConstraintSetContainsAny, haveImage))
	} else if haveImage != "" {
		const strongest = 100
		group.AddAffinity(nomad.NewAffinity(nodeID, nomad.ConstraintSetContainsAny, haveImage, strongest))
	}
	return group
}

// Place has Nomad find room, and returns the id of the node. While it waits, its
// progress says for what.
func (f *Fleet) Place(ctx context.Context, ticket Ticket, preference Preference) (nodeID string, err error) {
	// waiting has the ids of the jobs that Nomad has been given and has not placed.
	var waiting []string
	defer func() { f.withdraw(ctx, waiting) }()
	// reason is why the latest job has to queue. It is empty until Nomad has decided.
	var reason string
	lastDecision := time.Now()
	jobs := ticket.jobs(preference)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		// The next job is tried only once those before it have to queue.
		if len(jobs) > 0 && (len(waiting) == 0 || reason != "") {
			waiting = append(waiting, *jobs[0].ID)
			if _, _, err := f.nomad.Jobs().Register(jobs[0], writeOptions(ctx)); err != nil {
				return "", nomadError(err)
			}
			jobs = jobs[1:]
		}
		for i, id := range waiting {
			nodeID, reason, err = f.outcome(ctx, id)
			if err != nil {
				return "", err
			}
			if nodeID != "" {
				waiting = slices.Delete(waiting, i, i+1)
				return nodeID, nil
			}
		}
		if reason != "" {
			lastDecision = time.Now()
		} else if time.Since(lastDecision) > timeouts.scheduling {
			return "", notScheduled(waiting[0])
		}
		if reason != "" && len(jobs) == 0 {
			progress.Report(ctx, progress.Event{Step: "Waiting for a host: " + reason})
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(pause):
		}
	}
}

func notScheduled(jobID string) error {
	const format = "Nomad took the job %s, and has not scheduled it within %s"
	return errdefs.New(api.CodeUnavailable, format, jobID, timeouts.scheduling).
		WithHint("Nothing was done. " +
			"Check that Nomad's servers have a leader and that scheduling is not paused.")
}

// withdraw stops jobs that still queue, also after ctx has ended.
func (f *Fleet) withdraw(ctx context.Context, jobIDs []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	for _, id := range jobIDs {
		// One that stays is harmless: when placed it finds no VM, and ends.
		_, _, _ = f.nomad.Jobs().Deregister(id, false, writeOptions(ctx))
	}
}

// outcome returns a job's node or, if it has to queue, the reason.
func (f *Fleet) outcome(ctx context.Context, id string) (nodeID, reason string, err error) {
	allocations, _, err := f.nomad.Jobs().Allocations(id, false, queryOptions(ctx))
	if err != nil {
		return "", "", nomadError(err)
	}
	if len(allocations) > 0 {
		return allocations[0].NodeID, "", nil
	}
	evaluations, _, err := f.nomad.Jobs().Evaluations(id, queryOptions(ctx))
	if err != nil {
		return "", "", nomadError(err)
	}
	for _, evaluation := range evaluations {
		if evaluation.TriggeredBy == "job-deregister" {
			return "", "", errdefs.New(api.CodeCancelled, "the job %s was stopped in Nomad while it waited", id)
		}
		for _, metric := range evaluation.FailedTGAllocs {
			reason = cmp.Or(reason, whyQueued(metric))
		}
	}
	return "", reason, nil
}

// whyQueued says why no host had room, to follow the words "Waiting for a host".
func whyQueued(metric *nomad.AllocationMetric) string {
	var lacks []string
	for _, dimension := range slices.Sorted(maps.Keys(metric.DimensionExhausted)) {
		lack := "too little free " + dimension
		if strings.Contains(dimension, "port") {
			lack = "both macOS slots taken"
		}
		lacks = append(lacks, fmt.Sprintf("%d with %s", metric.DimensionExhausted[dimension], lack))
	}
	if len(lacks) > 0 {
		return strings.Join(lacks, ", ")
	}
	if len(metric.ConstraintFiltered) > 0 {
		constraints := slices.Sorted(maps.Keys(metric.ConstraintFiltered))
		return "none that is available meets " + strings.Join(constraints, " and ")
	}
	return "none is available"
}
