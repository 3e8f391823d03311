package model

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	maxMachines = 3
	maxSleepers = 3
	// A burst lasts for a few of the steps that follow it.
	burstWriters = 4
	burstLines   = 400
)

// action is one thing that a user can do to a VM, and its effect on the model.
type action struct {
	name string
	// fromTrash says that it acts on a deleted VM.
	fromTrash bool
	// appliesTo reports whether it can be done to a VM now.
	appliesTo func(*history, *machine) bool
	// take updates the model, and runs the command.
	take func(*history, *machine) error
}

// actions is one round of a history. An action that should happen more often is listed again.
var actions = []action{
	{name: "write", appliesTo: in(running, suspended), take: (*history).write},
	{name: "write", appliesTo: in(running, suspended), take: (*history).write},
	{name: "append", appliesTo: in(running, suspended), take: (*history).appendOnMount},
	{name: "append", appliesTo: in(running, suspended), take: (*history).appendOnMount},
	{name: "background", appliesTo: hasRoomForSleeper, take: (*history).background},
	{name: "background", appliesTo: hasRoomForSleeper, take: (*history).background},
	{name: "cancel", appliesTo: hasOwnSleeper, take: (*history).cancel},
	{name: "pause", appliesTo: in(running), take: (*history).pause},
	{name: "resume", appliesTo: in(paused, suspended), take: (*history).resume},
	{name: "suspend", appliesTo: in(running, paused), take: (*history).suspend},
	{name: "suspend", appliesTo: in(running, paused), take: (*history).suspend},
	{name: "stop", appliesTo: in(running, paused, suspended), take: (*history).stop},
	{name: "start", appliesTo: in(stopped), take: (*history).start},
	{name: "start", appliesTo: in(stopped), take: (*history).start},
	{name: "start", appliesTo: in(stopped), take: (*history).start},
	{name: "snapshot", appliesTo: always, take: (*history).snapshot},
	{name: "revert", appliesTo: hasSnapshot, take: (*history).revert},
	{name: "undo", appliesTo: wasReverted, take: (*history).undo},
	{name: "clone", appliesTo: hasRoomForMachine, take: (*history).clone},
	{name: "export", appliesTo: hasRoomForMachine, take: (*history).exportAndImport},
	{name: "rm", appliesTo: isNotTheLast, take: (*history).remove},
	{name: "recover", fromTrash: true, appliesTo: hasRoomForMachine, take: (*history).recover},
}

func in(states ...string) func(*history, *machine) bool {
	return func(_ *history, m *machine) bool { return slices.Contains(states, m.state) }
}

func always(*history, *machine) bool                { return true }
func hasSnapshot(_ *history, m *machine) bool       { return len(m.snapshots) > 0 }
func wasReverted(_ *history, m *machine) bool       { return len(m.replaced) > 0 }
func isNotTheLast(h *history, _ *machine) bool      { return len(h.present()) > 1 }
func hasRoomForMachine(h *history, _ *machine) bool { return len(h.present()) < maxMachines }

func hasRoomForSleeper(h *history, m *machine) bool {
	return in(running, suspended)(h, m) && len(m.sleepers) < maxSleepers
}

func hasOwnSleeper(_ *history, m *machine) bool {
	return m.state == running && slices.ContainsFunc(m.sleepers, m.owns)
}

func (m *machine) owns(s *sleeper) bool { return s.owner == m }

// appendCopy appends to a copy of list, since other contents may share the original.
func appendCopy[T any](list []T, item T) []T { return append(slices.Clone(list), item) }

func (h *history) mount() string { return h.shared + ":/shared" }

func (h *history) createFirst() error {
	first := &machine{name: h.newName("vm"), state: running, contents: contents{hasMemory: true}}
	h.machines = append(h.machines, first)
	err := h.do("create", first.name, "--memory", "192M", "--cpus", "1", "--mount", h.mount(), "--start")
	if err != nil {
		return err
	}
	if err := h.background(first); err != nil {
		return err
	}
	return h.check(first)
}

// write does not sync the guest's disk, since Mirage must do so before it saves or stops a VM.
func (h *history) write(m *machine) error {
	word := h.newName("word")
	m.state = running
	m.journal = appendCopy(m.journal, word)
	return h.do("exec", m.name, "--", "echo "+word+" >>/journal")
}

// appendOnMount leaves writers behind, so that the next steps meet requests in flight.
func (h *history) appendOnMount(m *machine) error {
	b := &burst{name: h.newName("burst"), copies: 1}
	h.bursts = append(h.bursts, b)
	m.state = running
	m.bursts = appendCopy(m.bursts, b)
	const script = `for w in $(seq %d); do
		(for n in $(seq %d); do echo $n; done >>/shared/%s.$w) >/dev/null 2>&1 &
	done`
	h.t.Logf("mirage exec %s -- %s", m.name, b.name)
	_, err := h.ask("exec", m.name, "--", fmt.Sprintf(script, burstWriters, burstLines, b.name))
	return err
}

func (h *history) background(m *machine) (err error) {
	h.serial++
	s := &sleeper{seconds: 1_000_000 + h.serial, owner: m}
	h.sleepers = append(h.sleepers, s)
	m.state = running
	m.sleepers = appendCopy(m.sleepers, s)
	line := fmt.Sprintf("echo %s; exec sleep %d", sleeperOutput, s.seconds)
	s.job, err = h.ask("exec", "-d", m.name, "--", line)
	h.t.Logf("mirage exec -d %s -- %s  # %s", m.name, line, s.job)
	return err
}

func (h *history) cancel(m *machine) error {
	i := slices.IndexFunc(m.sleepers, m.owns)
	job := m.sleepers[i].job
	m.sleepers = slices.Delete(slices.Clone(m.sleepers), i, i+1)
	return h.do("job", "cancel", job)
}

func (h *history) pause(m *machine) error {
	m.state = paused
	return h.do("pause", m.name)
}

func (h *history) resume(m *machine) error {
	m.state = running
	return h.do("resume", m.name)
}

func (h *history) suspend(m *machine) error {
	m.state = suspended
	return h.do("suspend", m.name)
}

// stop uses --force only on a paused or suspended VM. That must lose nothing, since the guest
// synced its disk before it was halted.
func (h *history) stop(m *machine) error {
	args := []string{"stop", m.name}
	if m.state != running && h.random.IntN(2) == 0 {
		args = append(args, "--force")
	}
	m.powerOff()
	return h.do(args...)
}

func (h *history) start(m *machine) error {
	m.powerOn()
	return h.do("start", m.name)
}

func (h *history) snapshot(m *machine) error {
	h.forgetFinishedBursts(m)
	taken := snapshot{name: h.newName("snapshot"), contents: m.contents}
	m.snapshots = append(m.snapshots, taken)
	return h.do("snapshot", m.name, taken.name)
}

func (h *history) revert(m *machine) error {
	target := m.snapshots[h.random.IntN(len(m.snapshots))]
	m.goBackTo(target.contents)
	return h.do("revert", m.name, target.name)
}

func (h *history) undo(m *machine) error {
	last := len(m.replaced) - 1
	target := m.replaced[last]
	m.replaced = m.replaced[:last]
	m.goBackTo(target)
	return h.do("revert", m.name, "--undo")
}

// goBackTo is the effect of a revert. The state that it replaces is kept for an undo.
func (m *machine) goBackTo(target contents) {
	wasLive := m.isLive()
	m.replaced = append(m.replaced, m.contents)
	m.contents = target.forked()
	m.state = target.stateAtRest()
	if wasLive {
		m.powerOn()
	}
}

// forked returns the contents for one more VM that carries on from them. That VM may write each
// line of their bursts once more.
func (c contents) forked() contents {
	for _, b := range c.bursts {
		b.copies++
	}
	return c
}

func (h *history) clone(m *machine) error {
	h.forgetFinishedBursts(m)
	source, from := m.name, m.contents
	if len(m.snapshots) > 0 && h.random.IntN(3) == 0 {
		picked := m.snapshots[h.random.IntN(len(m.snapshots))]
		source, from = m.name+"@"+picked.name, picked.contents
	}
	copied := &machine{name: h.newName("vm"), state: from.stateAtRest(), contents: from.forked()}
	h.machines = append(h.machines, copied)
	return h.do("clone", source, copied.name)
}

func (h *history) exportAndImport(m *machine) error {
	imported := &machine{name: h.newName("vm"), state: stopped, contents: m.diskOnly()}
	h.machines = append(h.machines, imported)
	file := filepath.Join(h.t.TempDir(), "vm.mirage")
	defer os.Remove(file)
	if err := h.do("export", m.name, file); err != nil {
		return err
	}
	return h.do("import", file, imported.name, "--mount", h.mount())
}

// remove shuts a live guest down. A suspended one goes to the trash with its memory.
func (h *history) remove(m *machine) error {
	m.trashed = true
	if m.isLive() {
		m.powerOff()
	}
	return h.do("rm", "--force", m.name)
}

func (h *history) recover(m *machine) error {
	m.trashed = false
	return h.do("recover", m.name)
}
