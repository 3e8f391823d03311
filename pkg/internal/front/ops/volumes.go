package ops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// checkVolumesSupported refuses the use of volumes on the front of a fleet, and for its calls.
func checkVolumesSupported(c *Call) error {
	if c.Front == nil && !fleet.Configured(c.Home) {
		return nil
	}
	return errdefs.New(api.CodeUnsupported,
		"a fleet has no volumes, since one would be on a single host, and the next VM may be on another").
		WithHint("Keep the data on the disk of a VM from `mirage create` (vm_create), " +
			"or move it with `mirage cp` (file_copy).")
}

// resolveVolume returns the entry for a configuration. It has no id if the volume is still to
// be made. The gate judges whether the caller may use one that exists.
func resolveVolume(c *Call, spec vm.MountSpec) (vm.Volume, error) {
	named := vm.Volume{Name: spec.Volume, Guest: spec.Guest, ReadOnly: spec.ReadOnly}
	if err := checkVolumesSupported(c); err != nil {
		return named, err
	}
	volume, found := c.Home.FindVolume(spec.Volume)
	if found {
		named.Name = volume.Name
		named.ID = volume.ID
	}
	return named, volume.Err
}

// needVolumeUsers adds the work that giving a VM a volume amounts to. Whoever has the volume of
// another VM can read and change that VM's data, as a command in it could.
func needVolumeUsers(c *Call, needs *op.Needs) {
	if needs.Config == nil || (needs.Before == nil && !needs.NamesNewVMs()) {
		return
	}
	for _, named := range needs.Config.Volumes {
		if named.Copy || (needs.Before != nil && slices.Contains(needs.Before.Volumes, named)) {
			continue
		}
		volume, found := c.Home.FindVolume(named.Name)
		// The gate refuses a hidden one, and must not name its VMs when it does.
		if !found || !c.Scope.SeesVolume(volume.Owner) {
			continue
		}
		for _, user := range volume.Users(c.Home.List()) {
			needs.ImplyOn(user.Name, api.VMExec)
		}
	}
}

// checkVolumeChange refuses other volumes for a guest that is in memory.
func checkVolumeChange(before store.Record, volumes []vm.Volume) error {
	inMemory := before.Status.State.Live() || before.Memory != nil
	if !inMemory || slices.Equal(before.Config.Volumes, volumes) {
		return nil
	}
	return errdefs.New(api.CodeWrongState,
		"%s is %s, and must be stopped to change its volumes, which are disks", before.Name, before.Status.State).
		WithHint("Stop it with `mirage stop %s` (vm_stop).", before.Name)
}

// visibleVolumes returns the volumes that the caller may know of.
func visibleVolumes(c *Call) []store.Volume {
	return slices.DeleteFunc(c.Home.Volumes(), func(volume store.Volume) bool {
		return !c.Scope.SeesVolume(volume.Owner)
	})
}

// describeVolume looks for the volume's users among vms.
func describeVolume(c *Call, volume store.Volume, vms []*store.VM) api.Volume {
	described := api.Volume{
		Name:    volume.Name,
		SizeMB:  volume.SizeMB,
		Bytes:   new(hostfs.Meter).Add(volume.Dir),
		Created: volume.Created,
	}
	if volume.Err != nil {
		described.Broken = volume.Err.Error()
	}
	for _, user := range volume.Users(vms) {
		described.UsedBy = append(described.UsedBy, user.Name)
	}
	if holder := volume.Holder(); holder != nil && c.Scope.Sees(holder.Name, holder.Owner) {
		described.AttachedTo = holder.Name
	}
	return described
}

func summarizeVolumes(volumes []vm.Volume) (summaries []api.VolumeSummary) {
	for _, volume := range volumes {
		summaries = append(summaries, api.VolumeSummary{
			Name:     volume.Name,
			Guest:    volume.Guest,
			ReadOnly: volume.ReadOnly,
			Copy:     volume.Copy,
		})
	}
	return summaries
}

// volumeNotices returns a sentence about some volumes, if there are any. format takes their list.
func volumeNotices(format string, volumes []vm.Volume) []string {
	var places []string
	for _, volume := range volumes {
		places = append(places, volume.Name+" at "+volume.Guest)
	}
	if len(places) == 0 {
		return nil
	}
	return []string{fmt.Sprintf(format, strings.Join(places, ", "))}
}

// copiedVolumeNotices tells whoever runs a VM that the run does not write that VM's volumes.
func copiedVolumeNotices(config vm.Config) []string {
	copies := slices.DeleteFunc(slices.Clone(config.Volumes), func(volume vm.Volume) bool {
		return !volume.Copy || volume.ReadOnly
	})
	return volumeNotices("The run had throw-away copies of its source's volumes: %s.", copies)
}

// leftOutVolumeNotices names the volumes that an image or an export of a source lacks.
func leftOutVolumeNotices(source blueprint.Source) []string {
	return volumeNotices("Volumes are left out: %s.", configOfMoment(source).Volumes)
}

// configOfMoment returns the configuration of a VM, or of one of its snapshots.
func configOfMoment(source blueprint.Source) vm.Config {
	if source.Frozen != nil {
		return source.Frozen.Config
	}
	return source.VM.Config
}

// revertedVolumeNotices says where a revert of v does more or less to volumes than one may expect.
func revertedVolumeNotices(c *Call, v *store.VM, snapshot store.Frozen) []string {
	var kept, lost []vm.Volume
	var notices []string
	for _, named := range v.Config.Volumes {
		if !named.IsWritten() {
			continue
		}
		volume, _ := c.Home.FindVolume(named.Name)
		if !snapshot.HasWritten(named.ID) {
			kept = append(kept, named)
		} else if len(volume.Users(c.Home.List())) > 1 {
			notices = append(notices, "The volume "+named.Name+" goes back for the other VMs that have it too.")
		}
	}
	for _, named := range snapshot.Config.Volumes {
		isStillWritten := slices.ContainsFunc(v.Config.Volumes, func(now vm.Volume) bool {
			return now.ID == named.ID && now.IsWritten()
		})
		if named.IsWritten() && !isStillWritten {
			lost = append(lost, named)
		}
	}
	if snapshot.Memory != nil && !slices.Equal(v.Config.Volumes, snapshot.Config.Volumes) {
		notices = append(notices, "The snapshot's memory fits only the volumes that it had, so the VM boots.")
	}
	return slices.Concat(notices,
		volumeNotices("Volumes that the VM got after the snapshot stay as they are: %s.", kept),
		volumeNotices("Volumes that the VM no longer writes are not reverted: %s. "+
			"`mirage clone` (vm_clone) of the snapshot gets copies of them.", lost))
}
