// Package model plays a seeded, random history of commands on real VMs, and compares
// them after each step with a simple model. The model knows which writes each VM must
// have, exactly once, and which background commands still run.
package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// The history that `make test` plays.
const (
	DefaultSeed   = 1
	DefaultRounds = 4
)

// Mismatch is a difference between Mirage and the model. Any other error of Play is a
// command that failed.
type Mismatch struct {
	What      string
	Got, Want string
}

func (m *Mismatch) Error() string { return fmt.Sprintf("%s: got %q, want %q", m.What, m.Got, m.Want) }

// The states of a VM, as `mirage ls` names them.
const (
	running   = "running"
	paused    = "paused"
	suspended = "suspended"
	stopped   = "stopped"
)

// contents is what a VM or a snapshot holds. Its slices are never changed in place, so
// copies can share them.
type contents struct {
	// journal has the words that were appended to a file on the disk, in order.
	journal   []string
	hasMemory bool
	// sleepers are the background commands that never end by themselves.
	sleepers []*sleeper
	// bursts are those that may still be appending to the mount.
	bursts []*burst
}

func (c contents) diskOnly() contents { return contents{journal: c.journal} }

// stateAtRest is the state of a VM that has these contents and that nothing runs.
func (c contents) stateAtRest() string {
	if c.hasMemory {
		return suspended
	}
	return stopped
}

// machine is what the model expects of one VM.
type machine struct {
	name  string
	state string
	contents
	snapshots []snapshot
	// replaced are the states that reverts have put in the trash, the latest last.
	replaced []contents
	trashed  bool
}

func (m *machine) isLive() bool { return m.state == running || m.state == paused }

func (m *machine) powerOn() {
	m.state = running
	m.hasMemory = true
}

func (m *machine) powerOff() {
	m.state = stopped
	m.contents = m.diskOnly()
}

type snapshot struct {
	name string
	contents
}

// sleeper is a background job that sleeps for ever. The job follows only the process in its
// owner, and not the copies of it in clones.
type sleeper struct {
	// seconds is how long it sleeps, which also tells it from the others.
	seconds int
	job     string
	owner   *machine
}

// burst is a few processes that each append numbered lines to a file on the mount.
type burst struct {
	name string
	// copies is how many VMs have carried on from a memory that holds it. Each of them
	// may write a line once.
	copies int
}

// history is one run of the model.
type history struct {
	t      *testing.T
	home   *rig.Home
	random *rand.Rand
	// shared is the host folder that every VM has mounted.
	shared string
	serial int // numbers the names

	machines []*machine
	last     *machine // the VM of the last step
	sleepers []*sleeper
	bursts   []*burst
}

// Play goes through all actions in a random order, rounds times, and returns how often
// each was taken. The test's log has the commands.
func Play(t *testing.T, home *rig.Home, seed uint64, rounds int) (taken map[string]int, err error) {
	h := &history{t: t, home: home, random: rand.New(rand.NewPCG(seed, 0)), shared: t.TempDir()}
	if err := h.createFirst(); err != nil {
		return nil, err
	}
	taken = map[string]int{}
	for range rounds {
		for _, i := range h.random.Perm(len(actions)) {
			action := actions[i]
			m, found := h.pick(action)
			if !found {
				continue
			}
			taken[action.name]++
			if err := action.take(h, m); err != nil {
				return taken, err
			}
			if err := h.check(m); err != nil {
				return taken, err
			}
		}
	}
	return taken, h.checkEverything()
}

// Actions returns the names of all actions.
func Actions() []string {
	var names []string
	for _, action := range actions {
		names = append(names, action.name)
	}
	return slices.Compact(names)
}

// pick returns a VM that the action applies to. It favours the VM of the last step, since the
// faults are where one feature follows another.
func (h *history) pick(action action) (*machine, bool) {
	var candidates []*machine
	for _, m := range h.machines {
		if m.trashed == action.fromTrash && action.appliesTo(h, m) {
			candidates = append(candidates, m)
		}
	}
	if len(candidates) == 0 {
		return nil, false
	}
	if !slices.Contains(candidates, h.last) || h.random.IntN(4) == 0 {
		h.last = candidates[h.random.IntN(len(candidates))]
	}
	return h.last, true
}

// present returns the VMs that are not in the trash.
func (h *history) present() []*machine {
	return slices.DeleteFunc(slices.Clone(h.machines), func(m *machine) bool { return m.trashed })
}

func (h *history) newName(prefix string) string {
	h.serial++
	return fmt.Sprint(prefix, h.serial)
}

// do runs a command that changes something, and logs it.
func (h *history) do(args ...string) error {
	h.t.Log("mirage", strings.Join(args, " "))
	_, err := h.ask(args...)
	return err
}

// ask returns the output of a command that must succeed.
func (h *history) ask(args ...string) (string, error) {
	result := h.home.Try(args...)
	if result.Code != 0 {
		return "", fmt.Errorf("mirage %q: exit status %d: %s%s", args, result.Code, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout), nil
}
