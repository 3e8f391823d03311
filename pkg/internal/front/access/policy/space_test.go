package policy

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// addDeleted puts a VM that takes 1 MiB in the trash.
func (s site) addDeleted(name, owner string, ago time.Duration) {
	s.addVM(name, owner, vm.Config{})
	v, err := s.gate.Home.Find(name)
	check(s.T, err)
	incompressible := make([]byte, 1<<20)
	_, _ = rand.Read(incompressible)
	check(s.T, os.WriteFile(filepath.Join(v.Dir, "disk"), incompressible, 0o600))
	check(s.T, v.Trash(s.Context()))
	check(s.T, os.Chtimes(v.Dir, time.Time{}, time.Now().Add(-ago)))
}

func TestOnlyAThrowAwayTrashGivesWay(t *testing.T) {
	all := []string{"new", "old", "theirs"}
	for _, c := range []struct {
		profile, operation string
		want               api.Code
		left               []string
	}{
		{"ttl = '1h'", "vm_create", allowed, []string{"new", "theirs"}},
		{"ttl = '1h'", "vm_recover", allowed, all},
		{"ttl = '1h'\nask = ['vm_create']", "vm_create", api.CodeApprovalRequired, all},
		{"ttl = '1h'\nask = ['@destroy']", "vm_create", api.CodeLimitExceeded, all},
		{"ttl = '1h'\ndeny = ['vm_purge:old']", "vm_create", allowed, []string{"old", "theirs"}},
		{"", "vm_create", api.CodeLimitExceeded, all},
	} {
		s := newSite(t, "allow = ['*']\nmax_disk = '2M'\n"+c.profile)
		s.addDeleted("new", s.client.Owner(), time.Minute)
		s.addDeleted("old", s.client.Owner(), time.Hour)
		s.addDeleted("theirs", "", 2*time.Hour)
		s.expect(c.want, c.operation, making("next", vm.Config{}))
		var left []string
		for _, deleted := range s.gate.Home.Trashed() {
			left = append(left, deleted.Name)
		}
		if !slices.Equal(left, c.left) {
			t.Errorf("%s under %q left %v", c.operation, c.profile, left)
		}
	}
}

func TestSnapshotsUnderWayCount(t *testing.T) {
	s := newSite(t, "allow = ['*']\nmax_disk = '1G'")
	s.addVM("mine", s.client.Owner(), vm.Config{Hardware: vm.Hardware{MemoryMB: 512}})
	first, err := s.authorize("vm_snapshot", using("mine"))
	check(t, err)
	second, err := s.authorize("vm_snapshot", using("mine"))
	check(t, err)
	defer second.Release()
	s.expect(api.CodeLimitExceeded, "vm_snapshot", using("mine"))
	first.Release()
	s.expect(allowed, "vm_snapshot", using("mine"))
}

func TestMappedMemoryCountsButABaselineDoesNot(t *testing.T) {
	s := newSite(t, "allow = ['*']\nmax_disk = '2M'")
	s.addVM("mine", s.client.Owner(), vm.Config{})
	v, err := s.gate.Home.Find("mine")
	check(t, err)
	incompressible := make([]byte, 3<<20)
	_, _ = rand.Read(incompressible)
	live := v.LiveMemory()
	check(t, os.Mkdir(live.Baseline, 0o700))
	check(t, os.WriteFile(filepath.Join(live.Baseline, "a.ram"), incompressible, 0o600))
	s.expect(allowed, "vm_snapshot", using("mine"))

	check(t, live.AddMapped(live.Baseline, []string{"a.ram"}))
	s.expect(api.CodeLimitExceeded, "vm_snapshot", using("mine"))
}
