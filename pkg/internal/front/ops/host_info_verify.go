package ops

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// verification is one check of every byte of the saved memories that a caller can see.
type verification struct {
	verifier ram.Verifier
	// finished has the memories that have a verdict.
	finished map[memoryKey]bool
	whole    int
	// unsummed are the holders of memories that the first release saved.
	unsummed []string
	faults   []memoryFault
}

// memoryKey tells a memory in one place from all others.
type memoryKey struct{ dir, state string }

// memoryFault is one finding, with all the memories that it concerns. Many can share a file.
type memoryFault struct {
	finding string
	holders []string
}

// verifyMemories fails only if it is cancelled. Damage is a failed check.
func verifyMemories(ctx context.Context, c *Call) ([]api.HostCheck, error) {
	c.Job.Describe("", "verify saved memories")
	memories := visibleMemories(c)
	step := progress.Begin(ctx, "Checking saved memories", bytesToVerify(memories))
	defer step.End()
	v := verification{verifier: ram.Verifier{Progress: step}, finished: map[memoryKey]bool{}}

	hasMissedSome, err := v.checkAll(ctx, c, memories)
	if hasMissedSome && err == nil {
		// They may only have moved, as to the trash or to another name.
		_, err = v.checkAll(ctx, c, visibleMemories(c))
	}
	if err != nil {
		return nil, err
	}
	c.Home.FlatImages().RemoveUnusable()
	return v.checks(), nil
}

// bytesToVerify counts a file that several memories share once.
func bytesToVerify(memories []savedMemory) (total int64) {
	var meter hostfs.Meter
	for _, saved := range memories {
		if saved.memory == nil || !ram.HasChecksums(saved.memory) {
			continue
		}
		total += meter.Add(filepath.Join(saved.dir, saved.memory.State))
		for _, file := range saved.memory.Pages.Stack() {
			total += meter.Add(filepath.Join(saved.dir, file.Data))
		}
	}
	return total
}

// checkAll reports whether any memory has left its place before its turn was over.
func (v *verification) checkAll(ctx context.Context, c *Call, memories []savedMemory) (hasMissedSome bool, err error) {
	for _, saved := range memories {
		if saved.err != nil {
			const format = "its record cannot be read: %v. Bring it back from a backup, or delete it."
			v.addFault(saved, fmt.Sprintf(format, saved.err))
			continue
		}
		key := memoryKey{dir: saved.dir, state: saved.memory.State}
		if v.finished[key] {
			continue
		}
		// A flat image has no checksums, and the next fork makes it again from what is checked here.
		c.Home.FlatImages().Remove(saved.memory)
		isStillSaved, fault := v.check(ctx, saved)
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		if !isStillSaved {
			hasMissedSome = true
			continue
		}
		v.finished[key] = true
		v.record(saved, fault)
		v.recordRunningOn(c, saved, fault)
	}
	return hasMissedSome, nil
}

// check takes no lock, so that it holds up no other call. A record stops naming a memory before its
// files go, so a fault counts only if the record still names it afterwards.
func (v *verification) check(ctx context.Context, saved savedMemory) (isStillSaved bool, fault error) {
	// It tries twice, since a revert can bring back a memory whose files have just been missed.
	for range 2 {
		fault = v.verifier.Verify(ctx, saved.dir, saved.memory)
		if fault == nil {
			return true, nil
		}
		if !saved.isStillSaved() {
			return false, nil
		}
	}
	return true, fault
}

func (v *verification) record(saved savedMemory, fault error) {
	switch {
	case errors.Is(fault, ram.ErrDamaged):
		v.addFault(saved, fmt.Sprintf("%v. %s", fault, saved.remedy))
	case fault != nil:
		v.addFault(saved, fmt.Sprintf("it could not be checked: %v. Mend that, and check again.", fault))
	case ram.HasChecksums(saved.memory):
		v.whole++
	default:
		v.unsummed = append(v.unsummed, saved.holder)
	}
}

// recordRunningOn names the VMs that run on a damaged image. Their own memory has the damage,
// and a new snapshot would store it with a checksum that fits.
func (v *verification) recordRunningOn(c *Call, saved savedMemory, fault error) {
	damage, isDamage := errors.AsType[ram.ContentError](fault)
	if !isDamage || saved.memory.Pages == nil || damage.File != saved.memory.Pages.Image.Data {
		return
	}
	for _, running := range c.VisibleVMs() {
		if running.Status.State.Live() && running.LiveMemory().CameFrom(saved.memory.Pages.Image) {
			v.addFault(savedMemory{holder: running.Name}, fmt.Sprintf("it runs on %s. %s", damage.File, remedyForLiveVM))
		}
	}
}

func (v *verification) addFault(saved savedMemory, finding string) {
	i := slices.IndexFunc(v.faults, func(fault memoryFault) bool { return fault.finding == finding })
	if i < 0 {
		i = len(v.faults)
		v.faults = append(v.faults, memoryFault{finding: finding})
	}
	if !slices.Contains(v.faults[i].holders, saved.holder) {
		v.faults[i].holders = append(v.faults[i].holders, saved.holder)
	}
}

func (v *verification) checks() []api.HostCheck {
	summary := fmt.Sprintf("%d whole; %s read", v.whole, vm.FormatBytes(v.verifier.Bytes))
	checks := []api.HostCheck{passed("Saved memories", summary)}
	if len(v.unsummed) > 0 {
		const advice = ". The first release saved these, so little more than their sizes could be checked. " +
			"A memory gets checksums when its VM is saved again."
		checks = append(checks, warning("No checksums", op.Enumerate(v.unsummed)+advice))
	}
	for _, fault := range v.faults {
		detail := strings.Join(fault.holders, ", ") + ": " + fault.finding
		checks = append(checks, api.HostCheck{Check: "Damaged memory", Status: api.CheckFailed, Detail: detail})
	}
	return checks
}
