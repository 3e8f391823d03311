package ops

import (
	"cmp"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MachineArgs shape a VM. Whatever is left out stays as the source has it.
type MachineArgs struct {
	CPUs     int      `json:"cpus,omitempty" desc:"Processors. Default: the source's or the host's setting." min:"1" max:"256"`
	MemoryMB int      `json:"memory_mb,omitempty" desc:"Memory. Default: 512 for the default image, else up to 4096." min:"128" max:"4194304"`
	DiskMB   int      `json:"disk_mb,omitempty" desc:"Size of the sparse disk in MiB. It can only grow." min:"64" max:"8388608"`
	Display  string   `json:"display,omitempty" desc:"Screen size such as 1280x800, or none." pattern:"^([0-9]+[xX][0-9]+|none)$"`
	Net      string   `json:"net,omitempty" desc:"none, public (no private addresses; the usual default), allowlist (only allow), open or bridged:IFACE." pattern:"^(none|public|allowlist|open|bridged:.+)$"`
	Allow    []string `json:"allow,omitzero" desc:"What it may reach, which makes a new VM's net allowlist: pypi.org, *.github.com:443, 10.0.0.0/8 or host.mirage.internal:PORT (the host)." max:"1024"`
	Secrets  []string `json:"secrets,omitzero" desc:"Names from mirage secret set. The guest sees only placeholders." max:"64"`
	MountArgs
	ExtraArgs

	// source is what Resolve has found for a call that makes VMs.
	source *machine.Source
}

// resolve makes the host paths among the arguments canonical, and checks that the
// secrets exist.
func (a *MachineArgs) resolve(c *call) error {
	return cmp.Or(a.resolveMounts(c), checkSecrets(c, a.Secrets))
}

func (a MachineArgs) apply(c *vm.Config) (err error) {
	c.CPUs, c.MemoryMB, c.DiskMB = cmp.Or(a.CPUs, c.CPUs), cmp.Or(a.MemoryMB, c.MemoryMB), cmp.Or(a.DiskMB, c.DiskMB)
	a.applyExtras(&c.Extras)
	switch a.Display {
	case "":
	case "none":
		c.Display = vm.Display{}
	default:
		if c.Display, err = vm.ParseDisplay(a.Display); err != nil {
			return err
		}
	}
	return cmp.Or(a.applyMounts(c), a.applyNetwork(&c.Network))
}

func (a MachineArgs) applyNetwork(network *vm.Network) (err error) {
	if a.Net != "" {
		if network.Mode, network.Bridge, err = egress.ParseMode(a.Net); err != nil {
			return err
		}
	}
	if a.Allow != nil {
		network.Allow = a.Allow
	}
	if a.Secrets != nil {
		network.Secrets = slices.Compact(slices.Sorted(slices.Values(a.Secrets)))
	}
	policy, err := egress.NewPolicy(*network)
	network.Allow = policy.Rules()
	return err
}

// ArchArg chooses among an image's architectures.
type ArchArg struct {
	Arch api.Arch `json:"arch,omitempty" desc:"Default: the host's; the other is emulated and slow." enum:"amd64,arm64"`
}

// blueprint finds a source and joins it with the caller's wishes.
func blueprint(c *call, source string, arch api.Arch, args MachineArgs) (machine.Blueprint, error) {
	found, err := args.findSource(c, source, arch)
	adjust := func(config *vm.Config) error {
		if arch != "" && arch != config.Arch {
			return errdefs.New(api.CodeInvalidArgument, "%s is for %s, not %s", found.Name, config.Arch, arch).WithHint("Leave the architecture out.")
		}
		inherit(c, found, config)
		return args.shapeNew(c)(config)
	}
	return machine.Blueprint{Source: found, Adjust: adjust, Network: defaultNetwork(c), Owner: c.Client.Owner()}, err
}

// findSource looks a source up once. After that it only makes sure that it is still there.
func (a MachineArgs) findSource(c *call, name string, arch api.Arch) (machine.Source, error) {
	if a.source == nil {
		return c.Host.FindSource(name, arch, func(name string) (*store.VM, error) { return lookUpVM(c, name) })
	}
	source := *a.source
	if source.VM != nil {
		v, err := findVM(c, source.VM.Name)
		if err != nil {
			return source, err
		}
		source.VM = v
	}
	if source.Frozen != nil {
		return source, source.Frozen.CheckUnchanged()
	}
	return source, nil
}

func pinSource(c *call, source machine.Source) error {
	if source.VM != nil {
		c.Pins.Pin(op.VMTarget, source.VM.Name, source.VM.ID)
	}
	switch {
	case source.Frozen == nil:
		return nil
	case source.VM != nil:
		return pinSnapshot(c, *source.Frozen)
	case source.Name == machine.DefaultImage:
		return nil // it is made on first use, which must not void an approval
	default:
		return pinBundle(c, op.ImageTarget, source.Name, *source.Frozen)
	}
}

// shapeNew returns apply for a VM that is being made.
func (a MachineArgs) shapeNew(c *call) func(*vm.Config) error {
	return func(config *vm.Config) error {
		inherited := config.Network
		if err := a.apply(config); err != nil {
			return err
		}
		a.noteAuthor(c, inherited, &config.Network)
		// Whoever names the public hosts that a VM may reach means no others.
		if a.Net == "" && a.allowIsUnenforced(config.Network) {
			config.Network.Mode, config.Network.Bridge = api.NetAllowlist, ""
		}
		return nil
	}
}

// allowIsUnenforced reports whether the call names a public host although the network
// lets the guest reach them all.
func (a MachineArgs) allowIsUnenforced(network vm.Network) bool {
	policy, _ := egress.NewPolicy(network) // apply has checked the rules
	return len(a.Allow) > 0 && policy.Unenforced()
}

// fromNothing is the Before of a VM that inherits no network, mount or device.
func fromNothing(c *call) *vm.Config { return &vm.Config{Network: vm.Network{Mode: defaultNetwork(c)}} }

// defaultNetwork is the host's default mode, narrowed to what the caller may have.
func defaultNetwork(c *call) api.NetworkMode {
	mode, widest := c.Host.Settings.Network, c.Scope.Network
	if widest != "" && mode.Wider(widest) {
		return widest
	}
	return mode
}

// needSource resolves the source and the arguments of a call that makes VMs.
func needSource(c *call, source *string, arch api.Arch, args *MachineArgs) (needs op.Needs, err error) {
	if err := args.resolve(c); err != nil {
		return needs, err
	}
	b, err := blueprint(c, *source, arch, *args)
	if err != nil {
		return needs, err
	}
	args.source = new(b.Source)
	if err := pinSource(c, b.Source); err != nil {
		return needs, err
	}
	if b.Source.VM != nil {
		needs.VMs, needs.Implies = []string{b.Source.VM.Name}, []string{"vm_clone"}
	}
	if b.Source.Pull != nil {
		// The name stays as it was written, which decides how a failed pull is worded.
		needs.Implies = []string{"image_pull"}
	} else if *source != "" {
		*source = b.Source.Name
	}
	config, err := c.Host.Config(b)
	if err != nil {
		return needs, err
	}
	b.Adjust = func(config *vm.Config) error {
		inherit(c, b.Source, config)
		// Each new VM needs a present grant for the secrets that an agent asked for.
		config.Network.Secrets = without(config.Network.Secrets, config.Network.AgentSecrets)
		return nil
	}
	before, err := c.Host.Config(b)
	needs.Config, needs.Before = &config, &before
	return needs, err
}
