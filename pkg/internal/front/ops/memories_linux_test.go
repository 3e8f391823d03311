package ops_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// suspended makes a suspended VM, with a snapshot of another memory for each name.
func (d *desk) suspended(name string, snapshots ...string) *store.VM {
	d.t.Helper()
	doAt(d, api.VMCreate, api.CreateArgs{Name: name, Start: true})
	for _, snapshot := range snapshots {
		doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: name, Snapshot: snapshot})
	}
	doAt(d, api.VMSuspend, api.SuspendArgs{Name: name})
	v, err := d.host.Home.Find(name)
	rig.Must(d.t, err)
	return v
}

// spoilState changes the first byte of the saved state in a folder.
func spoilState(t *testing.T, dir string) {
	t.Helper()
	path := rig.Glob(t, dir+"/*.state")[0]
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	content[0]++
	rig.Must(t, os.WriteFile(path, content, 0o600))
}

// verify returns the details of the checks of saved memories, by the name of the check.
func (d *desk) verify(ctx context.Context) (map[string]string, error) {
	info, err := op.Invoke(ctx, d.engine, op.Request{Client: d.client}, api.HostInfo, api.HostInfoArgs{Verify: true})
	details := map[string]string{}
	for _, check := range info.Checks {
		details[check.Check] += check.Detail + "\n"
		if check.Check == "Damaged memory" {
			rig.Equal(d.t, "a damaged host is ok", info.OK || check.Status != api.CheckFailed, false)
		}
	}
	return details, err
}

// onceListed returns a context in which act runs after a verification has listed the memories.
func onceListed(ctx context.Context, act func()) context.Context {
	act = sync.OnceFunc(act)
	return progress.With(ctx, func(event progress.Event) {
		if event.Step == "Checking saved memories" {
			act()
		}
	})
}

func TestVerifyNamesEachDamagedMemoryWithItsNextStep(t *testing.T) {
	d := newDesk(t, "true")
	dev := d.suspended("dev", "good", "bad", "deleted", "unreadable")
	doAt(d, api.VMClone, api.CloneArgs{Source: "dev", Name: "fork"})
	spoilState(t, dev.Dir)
	spoilState(t, dev.Path("snapshots/bad"))
	spoilState(t, dev.Path("snapshots/deleted"))
	rig.Must(t, os.WriteFile(dev.Path("snapshots/unreadable/bundle.json"), []byte("{"), 0o600))
	item := doAt(d, api.SnapshotDelete, api.SnapshotDeleteArgs{Name: "dev", Snapshot: "deleted"})
	gone := d.suspended("gone")
	spoilState(t, gone.Dir)
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "gone", Confirm: true})
	doAt(d, api.VMRun, api.RunArgs{CommandArgs: api.CommandArgs{Command: "true"}})
	template := d.host.Home.Templates().List()[0]
	spoilState(t, template.Dir)

	details, err := d.verify(t.Context())
	rig.Must(t, err)
	rig.Contains(t, details["Saved memories"], "1 whole")
	damage := details["Damaged memory"]
	rig.Equal(t, "findings in "+damage, strings.Count(damage, "\n"), 6)
	for holder, step := range map[string]string{
		"dev, fork:":      "mirage start",
		"dev@bad:":        "mirage snapshots rm",
		"dev@unreadable:": "backup",
		"dev@deleted in the trash (" + item.TrashID: "mirage purge",
		"gone in the trash (" + gone.ID:             "mirage purge",
		"the warm template " + template.Name:        "mirage prune --all",
	} {
		_, rest, _ := strings.Cut(damage, holder)
		finding, _, _ := strings.Cut(rest, "\n")
		rig.Contains(t, holder+finding, step)
	}
}

func TestVerifyShowsAnAgentOnlyItsOwn(t *testing.T) {
	d := newDesk(t, "true")
	for key, value := range map[string]string{"extends": config.FullProfile, "own_only": "true"} {
		rig.Must(t, config.Set(t.Context(), d.host.Home, "profiles.own."+key, value))
	}
	agent := d.asAgent("own")
	spoilState(t, agent.suspended("agents").Dir)
	persons := d.suspended("persons", "kept", "deleted")
	for _, dir := range []string{"", "snapshots/kept", "snapshots/deleted"} {
		spoilState(t, filepath.Join(persons.Dir, dir))
	}
	doAt(d, api.SnapshotDelete, api.SnapshotDeleteArgs{Name: "persons", Snapshot: "deleted"})

	details, err := agent.verify(t.Context())
	rig.Must(t, err)
	rig.Contains(t, details["Damaged memory"], "agents:")
	rig.Equal(t, "findings in "+details["Damaged memory"], strings.Count(details["Damaged memory"], "\n"), 1)

	rig.Must(t, config.Set(t.Context(), d.host.Home, "profiles.own.deny", "vm_list"))
	refusedAt(agent, api.CodeDenied, api.HostInfo, api.HostInfoArgs{Verify: true})
}

func TestVerifyTakesNoChangeForDamage(t *testing.T) {
	d := newDesk(t, "true")
	d.suspended("dev", "purged", "trashed")
	d.suspended("deleted")
	details, err := d.verify(onceListed(t.Context(), func() {
		for _, line := range []string{
			`vm_resume {"name": "dev"}`,
			`snapshot_delete {"name": "dev", "snapshot": "purged", "purge": true}`,
			`snapshot_delete {"name": "dev", "snapshot": "trashed"}`,
			`vm_delete {"name": "deleted", "confirm": true}`,
		} {
			if err := callLine(t, line); err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}))
	rig.Must(t, err)
	rig.Equal(t, "damage", details["Damaged memory"], "")
	rig.Contains(t, details["Saved memories"], "2 whole") // those that went to the trash
}

func TestVerifyCanBeCancelled(t *testing.T) {
	d := newDesk(t, "true")
	d.suspended("dev")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := d.verify(onceListed(ctx, func() {
		cancel()
		// Another goroutine passes that on to the job, which could be over first with so small a memory.
		time.Sleep(time.Second)
	}))
	rig.Equal(t, "it was cancelled", errors.Is(err, context.Canceled) || errdefs.Is(err, api.CodeCancelled), true)
}

func TestVerifyDropsFlatImages(t *testing.T) {
	d := newDesk(t, "true")
	v := d.suspended("dev")
	folder := d.host.Home.FlatImages().FolderOf(v.Memory)
	rig.Must(t, os.MkdirAll(folder, 0o700))
	rig.Must(t, os.Link(v.Path(v.Memory.State), filepath.Join(folder, "state")))

	_, err := d.verify(t.Context())
	rig.Must(t, err)
	rig.Equal(t, "flat images", d.host.Home.FlatImages().Count(), 0)
}

// cacheStateOf gives a live VM a baseline with a saved state. The fake driver saves no pages, so
// that stands in for them.
func (d *desk) cacheStateOf(dir, liveName string) {
	d.t.Helper()
	live, err := d.host.Home.Find(liveName)
	rig.Must(d.t, err)
	state := filepath.Base(rig.Glob(d.t, dir+"/*.state")[0])
	rig.Must(d.t, live.LiveMemory().SetBaseline(dir, []string{state}))
}

func TestEveryPurgeFreesWhatOnlyTheCacheStillHas(t *testing.T) {
	for name, lines := range map[string][]string{
		"a deletion":   {`vm_delete {"name": "dev", "confirm": true, "purge": true}`},
		"the trash":    {`vm_delete {"name": "dev", "confirm": true}`, `vm_purge {"confirm": true}`},
		"a revert":     {`vm_revert {"name": "dev", "purge": true}`},
		"its undoing":  {`vm_revert {"name": "dev"}`, `vm_purge {"confirm": true}`},
		"a full prune": {`vm_stop {"name": "dev", "force": true}`, `host_prune {"all": true}`},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t, "true")
			dev := d.suspended("dev", "earlier")
			doAt(d, api.VMCreate, api.CreateArgs{Name: "live", Start: true})
			d.cacheStateOf(dev.Dir, "live")
			for _, line := range lines {
				rig.Equal(t, "cached files before "+line, len(rig.Glob(t, d.host.Home.KeptVMsDir()+"/*/baseline/*")), 1)
				rig.Must(t, callLine(t, line))
			}
			rig.Equal(t, "cached files", len(rig.Glob(t, d.host.Home.KeptVMsDir()+"/*/baseline/*")), 0)
		})
	}
}

func TestTheFiguresOfForksThatGoTogetherAddUp(t *testing.T) {
	d := newDesk(t, "true")
	d.suspended("dev")
	doAt(d, api.VMClone, api.CloneArgs{Source: "dev", Name: "try", Count: 2})
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "dev", Confirm: true, Purge: true})
	want := hostfs.Exclusive(d.host.Home.KeptVMsDir())

	rig.Equal(t, "a deletion's", doAt(d, api.VMDelete, api.DeleteArgs{Match: "try-*", Confirm: true}).Bytes, want)
	want = hostfs.Exclusive(d.host.Home.TrashDir())
	for _, dryRun := range []bool{true, false} {
		purged := doAt(d, api.VMPurge, api.PurgeArgs{Confirm: true, DryRun: dryRun}).VMs
		rig.Equal(t, "a purge's", purged[0].Bytes+purged[1].Bytes, want)
	}
}
