package ops_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func withVolumes(specs ...string) api.MachineArgs {
	return api.MachineArgs{MountArgs: api.MountArgs{Volumes: specs}}
}

func runArgs(source, command string, volumes ...string) api.RunArgs {
	return api.RunArgs{
		Image:       source,
		CommandArgs: api.CommandArgs{Command: command},
		MachineArgs: withVolumes(volumes...),
	}
}

// onVolume runs a command that must succeed, in a fresh VM that has a volume at /data.
func (d *desk) onVolume(name, command string) string {
	d.t.Helper()
	result := doAt(d, api.VMRun, runArgs("", command, name+":/data"))
	if result.ExitCode != 0 {
		d.t.Fatalf("%s: exit status %d: %s", command, result.ExitCode, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// withData starts a VM that has the volume data at /data.
func (d *desk) withData(name string) {
	d.t.Helper()
	doAt(d, api.VMCreate, api.CreateArgs{Name: name, Start: true, MachineArgs: withVolumes("data:/data")})
}

func (d *desk) volumeNames() string {
	d.t.Helper()
	var names []string
	for _, volume := range doAt(d, api.VolumeList, api.VolumeListArgs{}).Volumes {
		names = append(names, volume.Name)
	}
	return strings.Join(names, " ")
}

func TestAVolumeOutlivesRunsAndBeginsAsTheImagesFolder(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "base", Start: true})
	d.inGuest("base", "mkdir -p /data/d && echo seed > /data/d/f && ln /data/d/f /data/g && chmod 710 /data")

	first := doAt(d, api.VMRun, runArgs("base", "cd /data; stat -c %a .; ls -A; echo more >> g", "data:/data"))
	rig.Equal(t, "a new volume", first.Stdout, "710\nd\ng\n")
	second := doAt(d, api.VMRun, runArgs("base", "cat /data/d/f", "DATA:/data"))
	rig.Equal(t, "the next run", second.Stdout, "seed\nmore\n")

	const write = "echo x > /data/g || echo refused; mount -o remount,rw /data; echo x > /data/g; sync"
	rig.Contains(t, doAt(d, api.VMRun, runArgs("", write, "data:/data:ro")).Stdout, "refused")
	rig.Equal(t, "after a read-only run", d.onVolume("data", "cat /data/g"), "seed\nmore")
	refusedAt(d, api.CodeInvalidArgument, api.VMRun, runArgs("", "true", "data:/a", "data:/b"))
}

func TestAVolumeIsAttachedToOneVMAtATime(t *testing.T) {
	d := newDesk(t, "true")
	names := []string{"one", "two"}
	failures := make([]error, len(names))
	var starts sync.WaitGroup
	for i, name := range names {
		starts.Go(func() {
			args := api.CreateArgs{Name: name, Start: true, MachineArgs: withVolumes("data:/data")}
			_, failures[i] = tryAt(d, api.VMCreate, args)
		})
	}
	starts.Wait()
	won := slices.Index(failures, nil)
	if won < 0 || !errdefs.Is(failures[1-won], api.CodeWrongState) {
		t.Fatalf("two starts at once: %v", failures)
	}
	holder, other := names[won], names[1-won]
	rig.Contains(t, failures[1-won].Error(), "attached to "+holder)

	d.inGuest(holder, "echo kept > /data/f")
	doAt(d, api.VMSuspend, api.SuspendArgs{Name: holder})
	refusedAt(d, api.CodeWrongState, api.VMStart, api.StartArgs{Name: other})
	rig.Equal(t, "once woken", d.inGuest(holder, "cat /data/f"), "kept")
	info := doAt(d, api.VMInfo, api.InfoArgs{Name: holder})
	rig.Equal(t, "it carried on", info.Restored, true)
	refusedAt(d, api.CodeWrongState, api.VMSnapshot, api.SnapshotArgs{Name: other})

	rig.Must(t, syscall.Kill(info.SupervisorPID, syscall.SIGKILL))
	rig.Eventually(t, "the crash frees the volume", func() bool {
		_, err := tryAt(d, api.VMStart, api.StartArgs{Name: other})
		return err == nil
	})
	rig.Equal(t, "in the other VM", d.inGuest(other, "cat /data/f"), "kept")
}

func TestAMemoryIsDroppedIfItsVolumeHasChanged(t *testing.T) {
	d := newDesk(t, "true")
	d.withData("db")
	d.inGuest("db", "echo old > /data/f")
	doAt(d, api.VMSuspend, api.SuspendArgs{Name: "db"})
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "db", Confirm: true})
	d.onVolume("data", "echo new > /data/f")

	doAt(d, api.VMRecover, api.RecoverArgs{Name: "db"})
	started := doAt(d, api.VMStart, api.StartArgs{Name: "db"})
	rig.Contains(t, strings.Join(started.Notices, " "), "the volume data has changed")
	rig.Equal(t, "the volume", d.inGuest("db", "cat /data/f"), "new")
}

func TestRevertBringsVolumesBack(t *testing.T) {
	for _, live := range []bool{true, false} {
		t.Run(fmt.Sprint("live=", live), func(t *testing.T) {
			d := newDesk(t, "true")
			d.withData("db")
			d.inGuest("db", "echo old > /data/f")
			if !live {
				doAt(d, api.VMStop, api.StopArgs{Name: "db"})
			}
			doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "db"})
			doAt(d, api.VMStop, api.StopArgs{Name: "db"})

			d.withData("other")
			d.inGuest("other", "echo new > /data/f")
			refusedAt(d, api.CodeWrongState, api.VMRevert, api.RevertArgs{Name: "db"})
			doAt(d, api.VMStop, api.StopArgs{Name: "other"})

			reverted := doAt(d, api.VMRevert, api.RevertArgs{Name: "db", Force: true})
			rig.Contains(t, strings.Join(reverted.Notices, " "), "for the other VMs")
			doAt(d, api.VMStart, api.StartArgs{Name: "db"})
			rig.Equal(t, "restored", doAt(d, api.VMInfo, api.InfoArgs{Name: "db"}).Restored, live)
			rig.Equal(t, "after the revert", d.inGuest("db", "cat /data/f"), "old")

			doAt(d, api.VMRevert, api.RevertArgs{Name: "db", Undo: true})
			rig.Equal(t, "after the undo", d.inGuest("db", "cat /data/f"), "new")
		})
	}
}

func TestRevertDoesNotUndoTheWritesOfOthersUnasked(t *testing.T) {
	d := newDesk(t, "true")
	d.onVolume("data", "echo old > /data/f")
	d.withData("db")
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "db"})
	doAt(d, api.VMStop, api.StopArgs{Name: "db"})
	revert := api.RevertArgs{Name: "db"}
	preview := api.RevertArgs{Name: "db", DryRun: true}
	doAt(d, api.VMRun, runArgs("", "true", "data:/data:ro"))
	doAt(d, api.VMRevert, preview)

	d.onVolume("data", "echo new > /data/f")
	refusedAt(d, api.CodeWrongState, api.VMRevert, preview)
	refusedAt(d, api.CodeWrongState, api.VMStart, api.StartArgs{Name: "db", Restore: true})
	doAt(d, api.VMStart, api.StartArgs{Name: "db"})
	refusedAt(d, api.CodeWrongState, api.VMRevert, revert)
	rig.Equal(t, "after the refusals", d.inGuest("db", "cat /data/f"), "new")

	doAt(d, api.VMRevert, api.RevertArgs{Name: "db", Force: true})
	doAt(d, api.VMRevert, revert)
	rig.Equal(t, "after the reverts", d.inGuest("db", "cat /data/f"), "old")

	doAt(d, api.VMStop, api.StopArgs{Name: "db"})
	d.onVolume("data", "echo newer > /data/f")
	refusedAt(d, api.CodeWrongState, api.VMRevert, api.RevertArgs{Name: "db", Undo: true})
}

func TestAPurgeLosesNoWriteToAVolumeThatStays(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "db"})
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "db"})
	doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "db", MachineArgs: withVolumes("data:/data")})
	doAt(d, api.VMStart, api.StartArgs{Name: "db"})

	d.inGuest("db", "echo reverted >> /data/f")
	doAt(d, api.VMRevert, api.RevertArgs{Name: "db", PurgeArg: api.PurgeArg{Purge: true}})
	d.inGuest("db", "echo deleted >> /data/f")
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "db", Confirm: true, Force: true, Purge: true})
	rig.Equal(t, "the volume", d.onVolume("data", "cat /data/f"), "reverted\ndeleted")
}

func TestRevertNeverWritesAVolumeThatWasReadOnly(t *testing.T) {
	d := newDesk(t, "true")
	d.onVolume("data", "echo old > /data/f")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "db", Start: true, MachineArgs: withVolumes("data:/data:ro")})
	d.inGuest("db", "mount -o remount,rw /data && echo forged > /data/f")
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "db"})

	writable := api.ConfigureArgs{Name: "db", MachineArgs: withVolumes("data:/data")}
	refusedAt(d, api.CodeWrongState, api.VMConfigure, writable)
	doAt(d, api.VMStop, api.StopArgs{Name: "db"})
	doAt(d, api.VMConfigure, writable)
	doAt(d, api.VMRevert, api.RevertArgs{Name: "db"})
	rig.Equal(t, "the volume", d.onVolume("data", "cat /data/f"), "old")
}

func TestCopiesOfAVMGetCopiesOfItsVolumes(t *testing.T) {
	d := newDesk(t, "true")
	d.withData("db")
	d.inGuest("db", "echo old > /data/f")
	doAt(d, api.VolumeCreate, api.VolumeCreateArgs{Volume: "try-1-data"})

	cloned := doAt(d, api.VMClone, api.CloneArgs{Source: "db", Name: "try", Count: 2, Start: true})
	rig.Contains(t, strings.Join(cloned.Notices, " "), "try-1-data-2", "try-2-data")
	rig.Equal(t, "a fork", doAt(d, api.VMInfo, api.InfoArgs{Name: "try-1"}).Restored, true)
	rig.Equal(t, "its copy", d.inGuest("try-1", "cat /data/f; echo fork > /data/f"), "old")
	rig.Equal(t, "a run", doAt(d, api.VMRun, runArgs("db", "cat /data/f; echo run > /data/f")).Stdout, "old\n")
	doAt(d, api.VMStop, api.StopArgs{Name: "db"})
	rig.Equal(t, "a cold run", doAt(d, api.VMRun, runArgs("db", "cat /data/f; echo run > /data/f")).Stdout, "old\n")
	rig.Equal(t, "the source's volume", d.onVolume("data", "cat /data/f"), "old")
	rig.Equal(t, "the volumes", d.volumeNames(), "data try-1-data try-1-data-2 try-2-data")

	// An image needs no volume, so another VM may have it.
	d.withData("other")
	image := doAt(d, api.ImageCommit, api.ImageCommitArgs{Name: "db", NewImageArgs: api.NewImageArgs{Image: "bare"}})
	rig.Contains(t, strings.Join(image.Notices, " "), "Volumes are left out: data at /data")
	stored, err := d.host.Home.Images().Get("bare")
	rig.Must(t, err)
	rig.Equal(t, "the image's volumes", len(stored.Config.Volumes)+len(stored.VolumeDisks), 0)
}

func TestDeletedVolumesGoToTheTrash(t *testing.T) {
	d := newDesk(t, "true")
	d.withData("db")
	d.inGuest("db", "echo kept > /data/f")
	remove := api.VolumeDeleteArgs{Volume: "data"}
	refusedAt(d, api.CodeWrongState, api.VolumeDelete, remove)
	doAt(d, api.VMStop, api.StopArgs{Name: "db"})
	refusedAt(d, api.CodeWrongState, api.VolumeDelete, remove)
	doAt(d, api.VMDelete, api.DeleteArgs{Name: "db", Confirm: true})

	doAt(d, api.VolumeDelete, remove)
	refusedAt(d, api.CodeNotFound, api.VolumeDelete, remove)
	rig.Equal(t, "in the trash", doAt(d, api.VMList, api.ListArgs{Deleted: true}).Items[0].Kind, "volume")
	// A VM does not take a later volume of the same name for its own.
	doAt(d, api.VolumeCreate, api.VolumeCreateArgs{Volume: "data"})
	doAt(d, api.VMRecover, api.RecoverArgs{Name: "db"})
	refusedAt(d, api.CodeNotFound, api.VMStart, api.StartArgs{Name: "db"})
	refusedAt(d, api.CodeAlreadyExists, api.VMRecover, api.RecoverArgs{Name: "data"})

	doAt(d, api.VolumeDelete, api.VolumeDeleteArgs{Volume: "data", PurgeArg: api.PurgeArg{Purge: true}})
	doAt(d, api.VMRecover, api.RecoverArgs{Name: "data"})
	rig.Equal(t, "recovered", d.onVolume("data", "cat /data/f"), "kept")

	doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "db", Unmount: []string{"/data"}})
	doAt(d, api.VolumeDelete, remove)
	doAt(d, api.VMPurge, api.PurgeArgs{Name: "data", Confirm: true})
	rig.Equal(t, "what is left", len(d.host.Home.Items())+len(d.host.Home.Volumes()), 0)
}

func TestVolumesBelongToTheirMakerAndCountTowardItsQuota(t *testing.T) {
	d := newDesk(t, "true")
	for key, value := range map[string]string{"extends": config.FullProfile, "own_only": "true", "max_disk": "30G"} {
		rig.Must(t, config.Set(t.Context(), d.host.Home, "profiles.own."+key, value))
	}
	d.onVolume("persons", "echo secret > /data/f")
	agent := d.asAgent("own")
	refusedAt(agent, api.CodeDenied, api.VMRun, runArgs("", "true", "persons:/data:ro"))
	refusedAt(agent, api.CodeNotFound, api.VolumeDelete, api.VolumeDeleteArgs{Volume: "persons"})

	agent.onVolume("first", "true")
	agent.onVolume("first", "true")
	refusedAt(agent, api.CodeLimitExceeded, api.VMRun, runArgs("", "true", "second:/data"))
	refusedAt(agent, api.CodeLimitExceeded, api.VolumeCreate, api.VolumeCreateArgs{Volume: "second"})
	doAt(agent, api.VolumeCreate, api.VolumeCreateArgs{Volume: "second", SizeMB: 1024})
	rig.Equal(t, "the agent's list", agent.volumeNames(), "first second")

	doAt(d, api.VolumeDelete, api.VolumeDeleteArgs{Volume: "persons"})
	refusedAt(agent, api.CodeNotFound, api.VMRecover, api.RecoverArgs{Name: "persons"})
}

func TestARuleForAVMCoversItsVolumes(t *testing.T) {
	d := newDesk(t, "true")
	const profile = "[profiles.guarded]\nextends = \"full\"\ndeny = [\"vm_exec:prod\"]\n"
	settings, err := os.ReadFile(d.host.Home.SettingsFile())
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(d.host.Home.SettingsFile(), append(settings, profile...), 0o600))
	doAt(d, api.VMCreate, api.CreateArgs{Name: "prod", MachineArgs: withVolumes("data:/data")})
	agent := d.asAgent("guarded")
	refusedAt(agent, api.CodeDenied, api.VMRun, runArgs("", "true", "data:/data"))
	agent.onVolume("other", "true")
}

func TestFileToolsAtRestDoNotShowWhatAVolumeCovers(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "db", Start: true})
	d.inGuest("db", "mkdir -p /srv/data && echo covered > /srv/data/f && ln -s /srv/data /link")
	doAt(d, api.VMStop, api.StopArgs{Name: "db"})
	doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "db", MachineArgs: withVolumes("data:/srv/data")})

	refusedAt(d, api.CodeUnsupported, api.FileRead, api.FileReadArgs{Name: "db", Path: "/srv/data/f"})
	refusedAt(d, api.CodeNotFound, api.FileRead, api.FileReadArgs{Name: "db", Path: "/link/f"})
	found := doAt(d, api.FileSearch, api.FileSearchArgs{Name: "db", Path: "/srv", Pattern: "covered"})
	rig.Equal(t, "the matches", len(found.Matches), 0)
	rig.Contains(t, strings.Join(found.Notices, " "), "data at /srv/data")
}

func TestAWorkspaceLeavesOutTheVolumesInIt(t *testing.T) {
	d := newDesk(t, "echo old > a")
	inside := api.CreateArgs{Name: "task", Start: true, WorkspaceArg: thisFolder}
	inside.Volumes = []string{"deps:/workspace/deps", "/workspace/build"}
	doAt(d, api.VMCreate, inside)
	d.inGuest("task", "cd /workspace && echo new | tee a deps/f build/f")
	rig.Equal(t, "the changes", d.diff("task"), "modified a")

	around := api.CreateArgs{Name: "bad", WorkspaceArg: thisFolder, MachineArgs: withVolumes("all:/workspace")}
	refusedAt(d, api.CodeInvalidArgument, api.VMCreate, around)
}

func TestAnEmptyVolumeGetsNothingFromALaterMountAroundIt(t *testing.T) {
	d := newDesk(t, "mkdir data && echo host > data/f")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "db", Start: true, MachineArgs: withVolumes("data:/work/data")})
	doAt(d, api.VMRestart, api.RestartArgs{Name: "db"}) // now its disk has a folder at that path
	doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "db", MachineArgs: withVolumes(".:/work")})
	rig.Equal(t, "the volume", d.inGuest("db", "ls /work/data"), "")
}

func TestWhereVolumesAreUnsupported(t *testing.T) {
	d := newDesk(t, "true")
	volumes := []vm.Volume{{Name: "data", Guest: "/Users/data"}}
	for what, guest := range map[string]vm.Config{
		"ext4":  {Hardware: vm.Hardware{OS: api.MacOS}, Agent: true, Volumes: volumes},
		"agent": {Hardware: vm.Hardware{OS: api.Linux}, Volumes: volumes},
	} {
		refusal := errdefs.From(d.host.VMs.CheckMounts(guest))
		rig.Equal(t, "the code", refusal.Code, api.CodeUnsupported)
		rig.Contains(t, refusal.Message, what)
	}
}

func TestAFleetHasNoVolumes(t *testing.T) {
	d := newDesk(t, "true")
	nomad := httptest.NewServer(http.NotFoundHandler())
	defer nomad.Close()
	t.Setenv("NOMAD_ADDR", nomad.URL)
	rig.Must(t, os.MkdirAll(d.host.Home.FleetDir(), 0o700))
	rig.Must(t, os.WriteFile(filepath.Join(d.host.Home.FleetDir(), "identity.pem"), nil, 0o600))

	refusedAt(d, api.CodeUnsupported, api.VolumeList, api.VolumeListArgs{})
	refusedAt(d, api.CodeUnsupported, api.VolumeCreate, api.VolumeCreateArgs{Volume: "data"})
	refusedAt(d, api.CodeUnsupported, api.VolumeDelete, api.VolumeDeleteArgs{Volume: "data"})
	refusedAt(d, api.CodeUnsupported, api.VMRun, runArgs("", "true", "data:/data"))
}

func TestARescuedRunLeavesItsVolumeFree(t *testing.T) {
	d := newDesk(t, "true")
	args := runArgs("", "echo kept > /data/f", "data:/data")
	args.CopyOut = []string{"/missing:out"}
	result := doAt(d, api.VMRun, args)
	rig.Equal(t, "the VM is in the trash", result.InTrash, true)
	rig.Equal(t, "the volume", d.onVolume("data", "cat /data/f"), "kept")
}
