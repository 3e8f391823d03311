package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/hostpath"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// checkReach refuses a call that would reach further than the profile: by itself,
// or through a VM that somebody else gave more.
func (p Profile) checkReach(home store.Home, intent op.Intent) error {
	needs, state := intent.Needs, home.Private()
	for _, path := range slices.Concat(needs.Reads, needs.Writes) {
		if err := p.checkPath(path, slices.Contains(needs.Writes, path), state); err != nil {
			return err
		}
		if err := hostpath.CheckSteady(home, path); err != nil {
			return err
		}
	}
	if needs.Exposes && !p.Expose {
		return p.refuse("does not allow a port that other machines can reach").WithHint("Bind 127.0.0.1.")
	}
	check := p.checkGrants
	if intent.Op.Effect == op.Read && len(needs.Implies) == 0 {
		check = p.checkReadable
	} else if err := p.checkDevicesInUse(home, intent); err != nil {
		return err
	}
	if needs.Config != nil {
		return check(*needs.Config, state)
	}
	if intent.Op.Reach == op.StaysOutside {
		return nil
	}
	for _, name := range needs.VMs {
		// A VM that is not found, such as one in the trash, reaches nothing.
		if v, err := needs.FindVM(home, name); err == nil {
			if err := check(v.Config, state); err != nil {
				return fmt.Errorf("the VM %q has more than you may use: %w", name, err)
			}
		}
	}
	return nil
}

// checkReadable is for a call that only reads in a VM. That makes no use of its
// network or secrets, but does see its mounts.
func (p Profile) checkReadable(machine vm.Config, state []string) error {
	for _, mount := range machine.Mounts {
		if err := p.checkPath(mount.Host, false, state); err != nil {
			return err
		}
	}
	return nil
}

// checkGrants compares what a VM may reach with what the profile may.
func (p Profile) checkGrants(machine vm.Config, state []string) error {
	network := machine.Network
	if network.Mode.Wider(p.Network) {
		return p.refuse("does not allow the network mode %s", network.Mode).WithHint("The widest that it allows is %s.", p.Network)
	}
	for _, host := range network.Allow {
		if network.Mode != api.NetNone && !p.allowsHost(host) {
			return p.refuse("does not allow a VM to reach %s", host).WithHint("It allows the mode %s, and the hosts %q.", p.Network, p.Hosts)
		}
	}
	for _, secret := range network.Secrets {
		if !anyGlob(p.Secrets, secret) {
			return p.refuse("does not allow the secret %s", secret)
		}
	}
	for _, mount := range machine.Mounts {
		if err := p.checkPath(mount.Host, !mount.ReadOnly, state); err != nil {
			return err
		}
	}
	return p.checkDevices(machine.Extras)
}

func (p Profile) checkDevices(extras vm.Extras) error {
	if !p.Expose && (extras.VNC || extras.Microphone || extras.Clipboard) {
		return p.refuse("does not allow a VM the host's microphone or clipboard, or a VNC server")
	}
	return nil
}

// checkDevicesInUse looks past a VM's settings, since a guest that is in memory
// keeps a device that was turned off until it boots again.
func (p Profile) checkDevicesInUse(home store.Home, intent op.Intent) error {
	// A new VM gets the devices that its settings give, whatever its source has in use.
	reach := intent.Op.Reach
	if reach == op.StaysOutside || reach == op.UsesSettings || intent.Op.Making != nil {
		return nil
	}
	for _, name := range intent.Needs.VMs {
		if v, err := intent.Needs.FindVM(home, name); err == nil && v.Hardware().Extras != v.Config.Extras {
			if err := p.checkDevices(v.Hardware().Extras); err != nil {
				return fmt.Errorf("until it is stopped, the VM %q has more than you may use: %w", name, err)
			}
		}
	}
	return nil
}

// allowsHost judges one entry of an allowlist. Addresses and the host's own name can
// open what the public mode keeps closed; no other name can.
func (p Profile) allowsHost(destination string) bool {
	rule, err := egress.ParseRule(destination)
	name, _, _ := strings.Cut(rule.String(), ":")
	switch {
	case p.Network == api.NetOpen, p.Network == api.NetBridged:
		return true
	case err != nil:
		return false
	case p.Network == api.NetPublic && rule.Named() && !strings.HasSuffix(name, ".internal"):
		return true
	}
	return p.namesHost(rule)
}

// namesHost reports whether a person has put the destination in the profile's hosts.
func (p Profile) namesHost(rule egress.Rule) bool {
	name, _, _ := strings.Cut(rule.String(), ":")
	return anyGlob(p.Hosts, rule.String()) || rule.Named() && anyGlob(p.Hosts, name)
}

func anyGlob(patterns []string, word string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return glob(pattern, word) })
}
