package policy

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/front/access/hiding"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file finds the risk that a call reaches host files which a person has hidden in a mount.

// hiddenRisks returns a risk for each hidden path that a call names. A hidden file inside a
// folder that it names is no risk, since the mount or copy leaves that file out. The exception
// is a guest whose mounts cannot hide anything.
func hiddenRisks(home store.Home, needs op.Needs) ([]op.Risk, error) {
	mounted := newlyMounted(needs)
	reads := slices.Concat(needs.Reads, needs.WorkspaceReads, mounted)
	writes := slices.Concat(needs.Writes, needs.WorkspaceWrites)
	if len(writes) == 0 && len(reads) == 0 {
		return nil, nil
	}
	hidden, err := hiding.Load(home)
	if err != nil {
		return nil, err
	}
	writeRisks, err := hiddenPathRisks(hidden, "write", writes)
	if err != nil {
		return nil, err
	}
	readRisks, err := hiddenPathRisks(hidden, "read", reads)
	if err != nil {
		return nil, err
	}
	risks := slices.Concat(writeRisks, readRisks)
	if len(mounted) == 0 || !needs.Config.System().MountsAreDevices {
		return risks, nil
	}
	for _, folder := range mounted {
		globs, err := hidden.Globs(folder)
		if err != nil {
			return nil, err
		}
		if len(globs) > 0 {
			const format = "Let the agent read %s in %s, which you have hidden. " +
				"A macOS guest's mount cannot hide it."
			risks = append(risks, op.NewRisk(config.RiskHidden, format, op.Enumerate(globs), folder))
		}
	}
	return risks, nil
}

func hiddenPathRisks(hidden *hiding.Hidden, verb string, paths []string) ([]op.Risk, error) {
	var risks []op.Risk
	for _, path := range paths {
		isHidden, err := hidden.Covers(path)
		if err != nil {
			return nil, err
		}
		if isHidden {
			const format = "Let the agent %s %s, which you have hidden in a mount."
			risks = append(risks, op.NewRisk(config.RiskHidden, format, verb, path))
		}
	}
	return risks, nil
}

// newlyMounted returns the host folders that the call gives a VM.
func newlyMounted(needs op.Needs) (folders []string) {
	if needs.Before == nil || needs.Config == nil {
		return nil
	}
	for _, mount := range needs.Config.Mounts {
		if _, found := mountOf(*needs.Before, mount.Host); !found {
			folders = append(folders, mount.Host)
		}
	}
	return folders
}

// mountOf returns a VM's mount of a host folder.
func mountOf(settings vm.Config, folder string) (mount vm.Mount, found bool) {
	for _, mount := range settings.Mounts {
		if mount.Host == folder {
			return mount, true
		}
	}
	return vm.Mount{}, false
}
