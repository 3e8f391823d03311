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

func (t Ticket) covers(hardware vm.Hardware) bool {
	return t.ID != "" && t.CPUs >= hardware.CPUs && t.MemoryMB >= hardware.MemoryMB && (vm.SystemOf(t.OS).NeedsSlot || !hardware.System().NeedsSlot)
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

// jobs returns the jobs of which any one would honour the ticket.
func (t Ticket) jobs(preference Preference) (jobs []*nomad.Job) {
	slots := []int{0}
	if vm.SystemOf(t.OS).NeedsSlot {
		slots = macOSSlots
	}
	for i, port := range slots {
		group := hostGroup(max(t.CPUs*mhzPerCPU, 10), t.MemoryMB+overheadMB, "fleet", "hold", t.ID)
		group.RestartPolicy = &nomad.RestartPolicy{Attempts: new(0), Mode: new("fail")}
		group.ReschedulePolicy = &nomad.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		if port != 0 {
			group.Constrain(nomad.NewConstraint(meta(metaMacOS), "=", "true"))
			group.Networks = []*nomad.NetworkResource{{ReservedPorts: []nomad.Port{{Label: "macos_slot", Value: port}}}}
		}
		if preference.Only != "" {
			group.Constrain(nomad.NewConstraint("${node.unique.id}", "=", preference.Only))
		} else if t.Arch != "" {
			group.Constrain(nomad.NewConstraint("${attr.cpu.arch}", "=", string(t.Arch)))
		}
		if have := strings.Join(preference.HaveImage, ","); preference.NeedsImage {
			group.Constrain(nomad.NewConstraint("${node.unique.id}", nomad.ConstraintSetContainsAny, have))
		} else if have != "" {
			group.AddAffinity(nomad.NewAffinity("${node.unique.id}", nomad.ConstraintSetContainsAny, have, 100))
		}
		jobs = append(jobs, &nomad.Job{
			ID: new(fmt.Sprintf("%s%s-%d", jobPrefix, t.ID, i)), Type: new(nomad.JobTypeBatch), Datacenters: []string{"*"},
			Meta: map[string]string{"vm": t.VM}, TaskGroups: []*nomad.TaskGroup{group},
		})
	}
	return jobs
}

// Place has Nomad find room, and returns the id of the node. While it waits, its
// progress says for what.
func (f *Fleet) Place(ctx context.Context, ticket Ticket, preference Preference) (nodeID string, err error) {
	var waiting []string
	defer func() {
		withdraw, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		for _, id := range waiting {
			// One that stays is harmless: when placed it finds no VM, and ends.
			_, _, _ = f.nomad.Jobs().Deregister(id, false, writing(withdraw))
		}
	}()
	var reason string
	lastWord := time.Now()
	jobs := ticket.jobs(preference)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		// The next job is tried only once those before it have to queue.
		if len(jobs) > 0 && (len(waiting) == 0 || reason != "") {
			waiting = append(waiting, *jobs[0].ID)
			if _, _, err := f.nomad.Jobs().Register(jobs[0], writing(ctx)); err != nil {
				return "", nomadError(err)
			}
			jobs = jobs[1:]
		}
		for i, id := range waiting {
			if nodeID, reason, err = f.outcome(ctx, id); err != nil {
				return "", err
			} else if nodeID != "" {
				waiting = slices.Delete(waiting, i, i+1)
				return nodeID, nil
			}
		}
		if reason != "" {
			lastWord = time.Now()
		} else if time.Since(lastWord) > timeouts.scheduling {
			return "", errdefs.New(api.CodeUnavailable, "Nomad took the job %s, and has not scheduled it within %s", waiting[0], timeouts.scheduling).
				WithHint("Nothing was done. Check that Nomad's servers have a leader and that scheduling is not paused.")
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

// outcome returns a job's node or, if it has to queue, the reason.
func (f *Fleet) outcome(ctx context.Context, id string) (nodeID, reason string, err error) {
	allocations, _, err := f.nomad.Jobs().Allocations(id, false, reading(ctx))
	if err != nil {
		return "", "", nomadError(err)
	}
	if len(allocations) > 0 {
		return allocations[0].NodeID, "", nil
	}
	evaluations, _, err := f.nomad.Jobs().Evaluations(id, reading(ctx))
	for _, evaluation := range evaluations {
		if evaluation.TriggeredBy == "job-deregister" {
			return "", "", errdefs.New(api.CodeCancelled, "the job %s was stopped in Nomad while it waited", id)
		}
		for _, metric := range evaluation.FailedTGAllocs {
			reason = cmp.Or(reason, explain(metric))
		}
	}
	return "", reason, nomadError(err)
}

func explain(metric *nomad.AllocationMetric) string {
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
		return "none that is available meets " + strings.Join(slices.Sorted(maps.Keys(metric.ConstraintFiltered)), " and ")
	}
	return "none is available"
}
