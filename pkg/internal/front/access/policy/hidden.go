package policy

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/front/access/hiding"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// hiddenRisks finds what a person has hidden and a call asks for by name. What lies in a
// folder that it names is left out instead, unless the guest cannot hide anything.
func hiddenRisks(home store.Home, needs op.Needs) (risks []op.Risk, err error) {
	mounted := newlyMounted(needs)
	paths := slices.Concat(needs.Writes, needs.Reads, mounted)
	if len(paths) == 0 {
		return nil, nil
	}
	hidden, err := hiding.Load(home)
	if err != nil {
		return nil, err
	}
	for i, path := range paths {
		covered, err := hidden.Covers(path)
		if err != nil {
			return nil, err
		}
		if !covered {
			continue
		}
		use := "read"
		if i < len(needs.Writes) {
			use = "write"
		}
		risks = append(risks, op.NewRisk(config.RiskHidden, "Let the agent %s %s, which you have hidden in a mount.", use, path))
	}
	if len(mounted) == 0 || !needs.Config.System().MountsAreDevices {
		return risks, nil
	}
	for _, folder := range mounted {
		globs, err := hidden.Globs(folder)
		if err != nil {
			return nil, err
		}
		if len(globs) > 0 {
			risks = append(risks, op.NewRisk(config.RiskHidden,
				"Let the agent read %s in %s, which you have hidden. A macOS guest's mount cannot hide it.", op.Enumerate(globs), folder))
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
		if !slices.ContainsFunc(needs.Before.Mounts, func(old vm.Mount) bool { return old.Host == mount.Host }) {
			folders = append(folders, mount.Host)
		}
	}
	return folders
}
