package ops

import (
	"cmp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// hardwareSetting ties a field of api.MachineArgs to a field of vm.Hardware. Hardware
// changes only at a boot.
type hardwareSetting struct {
	// name is what a result calls it while it waits for that boot.
	name string
	// apply leaves the setting as it is if the argument was left out.
	apply   func(api.MachineArgs, *vm.Hardware) error
	differs func(a, b vm.Hardware) bool
}

// hardwareSettings serves vm_create, vm_run, vm_clone, vm_import and vm_configure.
var hardwareSettings = []hardwareSetting{
	{
		name: "cpus",
		apply: func(args api.MachineArgs, hardware *vm.Hardware) error {
			hardware.CPUs = cmp.Or(args.CPUs, hardware.CPUs)
			return nil
		},
		differs: func(a, b vm.Hardware) bool { return a.CPUs != b.CPUs },
	},
	{
		name: "memory_mb",
		apply: func(args api.MachineArgs, hardware *vm.Hardware) error {
			hardware.MemoryMB = cmp.Or(args.MemoryMB, hardware.MemoryMB)
			return nil
		},
		differs: func(a, b vm.Hardware) bool { return a.MemoryMB != b.MemoryMB },
	},
	{
		name: "disk_mb",
		apply: func(args api.MachineArgs, hardware *vm.Hardware) error {
			hardware.DiskMB = cmp.Or(args.DiskMB, hardware.DiskMB)
			return nil
		},
		differs: func(a, b vm.Hardware) bool { return a.DiskMB != b.DiskMB },
	},
	{
		name:    "display",
		apply:   applyDisplay,
		differs: func(a, b vm.Hardware) bool { return a.Display != b.Display },
	},
	{
		name:    "devices",
		apply:   applyExtras,
		differs: func(a, b vm.Hardware) bool { return a.Extras != b.Extras },
	},
}

func applyDisplay(args api.MachineArgs, hardware *vm.Hardware) (err error) {
	switch args.Display {
	case "":
	case "none":
		hardware.Display = vm.Display{}
	default:
		hardware.Display, err = vm.ParseDisplay(args.Display)
	}
	return err
}

func applyExtras(args api.MachineArgs, hardware *vm.Hardware) error {
	extras := &hardware.Extras
	setIfGiven(&extras.Nested, args.Nested)
	setIfGiven(&extras.Rosetta, args.Rosetta)
	setIfGiven(&extras.Audio, args.Audio)
	setIfGiven(&extras.Microphone, args.Microphone)
	setIfGiven(&extras.Clipboard, args.Clipboard)
	setIfGiven(&extras.VNC, args.VNC)
	return nil
}

func setIfGiven[T any](setting, argument *T) {
	if argument != nil {
		*setting = *argument
	}
}

// pendingSettings names those in which a guest that is in memory differs from its record.
func pendingSettings(v *store.VM) []string {
	var names []string
	for _, setting := range hardwareSettings {
		if setting.differs(v.Hardware(), v.Config.Hardware) {
			names = append(names, setting.name)
		}
	}
	return names
}

// machineSettings are a call's api.MachineArgs once they are resolved, and any defaults that it gives.
type machineSettings struct {
	args     api.MachineArgs
	mounts   mountChange
	defaults defaultsChange
	byPerson bool
}

// resolveSettings makes the host paths among the arguments canonical, and checks that the
// secrets exist.
func resolveSettings(c *Call, args api.MachineArgs) (machineSettings, error) {
	mounts, err := resolveMounts(c, args.MountArgs)
	if err != nil {
		return machineSettings{}, err
	}
	if err := checkSecrets(c, args.Secrets); err != nil {
		return machineSettings{}, err
	}
	return machineSettings{args: args, mounts: mounts, byPerson: c.Client.IsPerson()}, nil
}

// apply changes a configuration as the arguments say.
func (s machineSettings) apply(config *vm.Config) error {
	for _, setting := range hardwareSettings {
		if err := setting.apply(s.args, &config.Hardware); err != nil {
			return err
		}
	}
	if err := s.mounts.apply(config); err != nil {
		return err
	}
	if err := s.defaults.apply(config); err != nil {
		return err
	}
	return s.applyNetwork(&config.Network)
}

// applyToNew is apply for a VM that is being made.
func (s machineSettings) applyToNew(config *vm.Config) error {
	inherited := config.Network
	if err := s.apply(config); err != nil {
		return err
	}
	s.noteAuthor(inherited, &config.Network)
	// Whoever names the public hosts that a VM may reach means that it should reach no others.
	if s.args.Net == "" && s.allowIsUnenforced(config.Network) {
		config.Network.Mode = api.NetAllowlist
		config.Network.Bridge = ""
	}
	return nil
}
