package ops

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
	"github.com/mirage/mirage/pkg/internal/front/diskview"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file lets a call read the files of a live VM, a stopped one and a snapshot alike.

// filesOf says whose files a plan reads.
type filesOf struct {
	vm vmRef
	// snapshot has no name for the VM as it is.
	snapshot snapshotRef
	// mayWake says that the VM was in memory, running or saved, when the call was judged.
	mayWake bool
}

// filesPlan is the plan of a call that only reads files.
type filesPlan[Args any] struct {
	op.Needs
	files filesOf
	args  Args
}

// planReading is planInGuest for a call that goes on to withFiles.
func planReading[Args any](c *Call, args *Args, name *string, snapshot string) (filesPlan[Args], error) {
	var plan filesPlan[Args]
	files, err := planOnFiles(c, &plan.Needs, name, snapshot)
	plan.files = files
	plan.args = *args
	return plan, err
}

// planOnFiles adds to needs what it takes to read a VM, or one of its snapshots. The snapshot
// can also be a part of name, as in NAME@SNAPSHOT. name becomes canonical.
func planOnFiles(c *Call, needs *op.Needs, name *string, snapshot string) (filesOf, error) {
	of, v, err := findFiles(c, needs, name, snapshot)
	if err != nil {
		return filesOf{}, err
	}
	needs.Config = &v.Config
	if of.wakes(v) {
		needs.Imply(api.VMStart)
	}
	return of, nil
}

// findFiles is the part of planOnFiles that looks up names.
func findFiles(c *Call, needs *op.Needs, name *string, snapshot string) (filesOf, *store.VM, error) {
	vmName, inName, hasSnapshot := strings.Cut(*name, "@")
	if hasSnapshot && (inName == "" || snapshot != "") {
		return filesOf{}, nil, errdefs.New(api.CodeInvalidArgument, "%.200q does not name one snapshot", *name).
			WithHint("Write NAME@SNAPSHOT.")
	}
	v, err := c.findVM(vmName)
	if err != nil {
		return filesOf{}, nil, err
	}
	*name = v.Name
	if hasSnapshot {
		*name += "@" + inName
		snapshot = inName
	}
	needs.AddVM(v)
	of := filesOf{vm: refTo(v)}
	if snapshot == "" {
		of.mayWake = !isPoweredOff(v)
	} else {
		of.snapshot = needSnapshot(needs, v, snapshot)
	}
	return of, v, nil
}

func isPoweredOff(v *store.VM) bool {
	return v.Status.State == api.StateStopped || v.Status.State == api.StateCrashed
}

// wakes reports whether reading v starts it.
func (of filesOf) wakes(v *store.VM) bool { return of.mayWake && v.Status.State == api.StateSuspended }

// guestFiles is an agent that sees the files of a VM or a snapshot as /. Unless the VM is live,
// they are read-only and no command can run.
type guestFiles struct {
	*agentclient.Client
	// Bundle is that of the VM or the snapshot, and Dir a folder with the files that it names.
	Bundle vm.Bundle
	Dir    string
	// absentMounts and absentVolumes are those that the VM would have if it ran.
	absentMounts  []vm.Mount
	absentVolumes []vm.Volume
}

// absolute returns a clean path. One that begins with ~ stays relative.
func (g guestFiles) absolute(guestPath string) string {
	if path.IsAbs(guestPath) || strings.HasPrefix(guestPath, "~") {
		return path.Clean(guestPath)
	}
	return path.Join("/", g.Bundle.Config.Process.Dir, guestPath)
}

// checkOutsideVolumes refuses a path in a volume that these files lack. They show its folder as
// empty, so that no other way to it leads to what the volume covers.
func (g guestFiles) checkOutsideVolumes(guestPaths ...string) error {
	for _, volume := range g.absentVolumes {
		isWithin := func(guestPath string) bool { return vm.GuestWithin(g.absolute(guestPath), volume.Guest) }
		if slices.ContainsFunc(guestPaths, isWithin) {
			const format = "%q is the volume %s, which only a running VM can read"
			return errdefs.New(api.CodeUnsupported, format, volume.Guest, volume.Name).
				WithHint("Start the VM with `mirage start` (vm_start), " +
					"or read it in a run of the VM or the snapshot, with `mirage run` (vm_run).")
		}
	}
	return nil
}

// explainAbsentMount returns a notice if a path lies in a mount that these files lack, or
// has such a volume in it.
func (g guestFiles) explainAbsentMount(guestPath string) []string {
	guestPath = g.absolute(guestPath)
	inner := slices.DeleteFunc(slices.Clone(g.absentVolumes), func(volume vm.Volume) bool {
		return !treediff.IsWithin(volume.Guest, guestPath)
	})
	if len(inner) > 0 {
		return volumeNotices("Only a running VM can read its volumes, so these look empty: %s.", inner)
	}
	for _, mount := range g.absentMounts {
		isLocal := slices.ContainsFunc(g.Bundle.Config.LocalDirs, func(dir string) bool {
			return vm.GuestBelow(dir, mount.Guest) && vm.GuestWithin(guestPath, dir)
		})
		if vm.GuestWithin(guestPath, mount.Guest) && !isLocal {
			return []string{fmt.Sprintf("%q is a mount, whose files are on the host. "+
				"A snapshot or a stopped VM has only what its own disk has there.", mount.Guest)}
		}
	}
	return nil
}

// explainMiss adds to the error about a path that is not found, if it lies in such a mount.
func (g guestFiles) explainMiss(guestPath string, err error) error {
	notices := g.explainAbsentMount(guestPath)
	if len(notices) == 0 || !errdefs.Is(err, api.CodeNotFound) {
		return err
	}
	return errdefs.From(err).WithHint("%s", notices[0])
}

// withFiles runs use with the VM's own agent, which it wakes if need be. For a snapshot or a
// stopped VM, a helper VM stands in for the length of use.
func withFiles[Out any](
	ctx context.Context, c *Call, of filesOf, use func(guestFiles) (Out, error),
) (out Out, err error) {
	disk, err := of.openAtRest(ctx, c)
	if errors.Is(err, store.ErrLive) {
		return withGuest(ctx, c, of.vm, func(guest *machine.Guest) (Out, error) {
			return use(guestFiles{Client: guest.Client, Bundle: guest.VM.Bundle, Dir: guest.VM.Dir})
		})
	}
	if err != nil {
		return out, err
	}
	defer disk.Close()
	err = c.Disks.Read(ctx, disk, func(agent *agentclient.Client) (err error) {
		out, err = use(guestFiles{
			Client:        agent,
			Bundle:        disk.Bundle,
			Dir:           disk.Dir(),
			absentMounts:  disk.Bundle.Config.Mounts,
			absentVolumes: disk.Bundle.Config.Volumes,
		})
		return err
	})
	return out, err
}

// checkSnapshot refuses files that are to come from a snapshot which the VM does not have.
func (of filesOf) checkSnapshot(c *Call) error {
	if of.snapshot.name == "" {
		return nil
	}
	v, err := of.vm.load(c)
	if err != nil {
		return err
	}
	_, err = of.snapshot.load(v)
	return err
}

// openAtRest returns store.ErrLive if the VM's own agent is to serve the files.
func (of filesOf) openAtRest(ctx context.Context, c *Call) (diskview.Disk, error) {
	v, err := of.vm.load(c)
	if err != nil {
		return diskview.Disk{}, err
	}
	switch {
	case of.snapshot.name != "":
		return of.snapshot.open(c, v)
	case v.Status.State.Live(), of.wakes(v):
		return diskview.Disk{}, store.ErrLive
	default:
		return c.Disks.OpenAtRest(ctx, v)
	}
}

// open returns the snapshot's disk, which the caller closes.
func (r snapshotRef) open(c *Call, v *store.VM) (diskview.Disk, error) {
	snapshot, err := r.load(v)
	if err != nil {
		return diskview.Disk{}, err
	}
	return c.Disks.OpenSnapshot(v, snapshot)
}
