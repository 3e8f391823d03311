package snapshots_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// model predicts what each VM and VM@SNAPSHOT holds: the words written to it and
// to its ancestors.
type model struct {
	t       *testing.T
	h       *rig.Home
	random  *rand.Rand
	content map[string]string
	serial  int
}

// pick returns a random VM, or a random snapshot.
func (m *model) pick(snapshot bool) (string, bool) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(m.content)), func(name string) bool {
		return strings.Contains(name, "@") != snapshot
	})
	if len(names) == 0 {
		return "", false
	}
	return names[m.random.IntN(len(names))], true
}

func (m *model) fresh(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}

func (m *model) run(args ...string) {
	m.t.Log(args)
	m.h.Run(args...)
}

// readDisk empties the page cache first, so that the answer comes from the disk.
const readDisk = "sync; echo 3 > /proc/sys/vm/drop_caches; cat /words"

func (m *model) step() {
	name, _ := m.pick(false)
	snapshot, hasSnapshot := m.pick(true)
	owner, _, _ := strings.Cut(snapshot, "@")
	switch action := m.random.IntN(12); {
	case action < 4:
		word := m.fresh("w")
		m.run("start", name)
		rig.Equal(m.t, name, m.h.Sh(name, readDisk+"; printf "+word+" >> /words"), m.content[name])
		m.content[name] += word
	case action < 6:
		taken := m.fresh("s")
		m.run("snapshot", name, taken)
		m.content[name+"@"+taken] = m.content[name]
	case action < 8:
		if hasSnapshot && action == 7 {
			name = snapshot
		}
		clone := m.fresh("vm")
		m.run("clone", name, clone)
		m.content[clone] = m.content[name]
	case action == 8 && hasSnapshot:
		m.run("revert", snapshot)
		m.content[owner] = m.content[snapshot]
	case action == 9 && hasSnapshot:
		m.run("snapshots", "rm", snapshot)
		delete(m.content, snapshot)
	case action == 10 && len(m.h.VMs()) > 1:
		m.remove(name)
	case m.h.Info(name).State == "running":
		m.run([]string{"suspend", "suspend", "stop"}[m.random.IntN(3)], name)
	}
}

func (m *model) remove(name string) {
	m.run("rm", "--force", "--purge", name)
	maps.DeleteFunc(m.content, func(key, _ string) bool { return key == name || strings.HasPrefix(key, name+"@") })
}

func TestRandomHistoriesMatchTheModel(t *testing.T) {
	t.Parallel()
	for _, seed := range []uint64{1, 2} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := rig.New(t)
			m := &model{t: t, h: h, random: rand.New(rand.NewPCG(seed, 1)), content: map[string]string{"first": ""}}
			h.Run("create", "first", "--memory", "192M", "--start")
			h.Sh("first", "touch /words")
			for range 36 {
				m.step()
			}
			for _, source := range slices.Sorted(maps.Keys(m.content)) {
				h.Run("clone", source, "check", "--start")
				rig.Equal(t, source, h.Sh("check", readDisk), m.content[source])
				h.Run("rm", "--force", "--purge", "check")
			}
			for name, ok := m.pick(false); ok; name, ok = m.pick(false) {
				m.remove(name)
			}
			h.AssertEmpty()
		})
	}
}
