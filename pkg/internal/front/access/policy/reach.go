package policy

import (
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/hostpath"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file decides whether a call stays within the host folders, network, secrets and devices
// that its profile allows. Using a VM counts as using all that the VM has been given.

// checkReach refuses a call that would reach further than the profile: by itself,
// or through a VM that somebody else gave more.
func (p Profile) checkReach(home store.Home, intent op.Intent) error {
	needs := intent.Needs
	if err := p.checkHostPaths(home, needs); err != nil {
		return err
	}
	if needs.Exposes && !p.Expose {
		return p.refuse("does not allow a port that other machines can reach").WithHint("Bind 127.0.0.1.")
	}
	onlyReads := intent.Op.Effect == op.Read && len(needs.Implies) == 0
	if onlyReads {
		return checkEachVM(home, intent, p.checkReadable)
	}
	if err := p.checkDevicesInUse(home, intent); err != nil {
		return err
	}
	return checkEachVM(home, intent, p.checkUsable)
}

// checkHostPaths judges the host paths that the call itself reads or writes.
func (p Profile) checkHostPaths(home store.Home, needs op.Needs) error {
	uses := []struct {
		use   pathUse
		paths []string
	}{
		{writing, needs.Writes},
		{reading, needs.Reads},
		{applying, needs.WorkspaceWrites},
		{readingWorkspace, needs.WorkspaceReads},
	}
	for _, used := range uses {
		for _, path := range used.paths {
			if err := p.checkPath(home, path, used.use); err != nil {
				return err
			}
			if err := hostpath.CheckSteady(home, path); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkEachVM applies check to the settings that the call will give its VM. For a call that
// gives none, it applies check to the present settings of each VM that the call names.
func checkEachVM(home store.Home, intent op.Intent, check func(store.Home, vm.Config) error) error {
	needs := intent.Needs
	if needs.Config != nil {
		return check(home, *needs.Config)
	}
	if intent.Op.Reach == op.StaysOutside {
		return nil
	}
	for _, name := range needs.VMs {
		v, err := needs.FindVM(home, name)
		if err != nil {
			continue // a VM that is not found, such as one in the trash, reaches nothing
		}
		if err := check(home, v.Config); err != nil {
			return fmt.Errorf("the VM %q has more than you may use: %w", name, err)
		}
	}
	return nil
}

// checkReadable is for a call that only reads in a VM. That makes no use of its
// network or secrets, but does see its mounts and volumes.
func (p Profile) checkReadable(home store.Home, settings vm.Config) error {
	if err := p.checkVolumes(home, settings.Volumes); err != nil {
		return err
	}
	for _, mount := range settings.Mounts {
		if err := p.checkPath(home, mount.Host, reading); err != nil {
			return err
		}
	}
	return nil
}

// checkUsable refuses a VM whose network, mounts, volumes or devices go beyond the profile's.
func (p Profile) checkUsable(home store.Home, settings vm.Config) error {
	if err := p.checkNetwork(settings.Network); err != nil {
		return err
	}
	for _, mount := range settings.Mounts {
		use := writing
		if mount.ReadOnly {
			use = reading
		}
		if err := p.checkPath(home, mount.Host, use); err != nil {
			return err
		}
	}
	if err := p.checkVolumes(home, settings.Volumes); err != nil {
		return err
	}
	return p.checkDevices(settings.Extras)
}

func (p Profile) checkNetwork(network vm.Network) error {
	if network.Mode.Wider(p.Network) {
		return p.refuse("does not allow the network mode %s", network.Mode).
			WithHint("The widest that it allows is %s.", p.Network)
	}
	for _, host := range network.Allow {
		if network.Mode != api.NetNone && !p.allowsHost(host) {
			return p.refuse("does not allow a VM to reach %s", host).
				WithHint("It allows the mode %s, and the hosts %q.", p.Network, p.Hosts)
		}
	}
	for _, secret := range network.Secrets {
		if !matchesAnyGlob(p.Secrets, secret) {
			return p.refuse("does not allow the secret %s", secret)
		}
	}
	return nil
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
	if len(intent.Needs.Commands) > 0 {
		reach = op.UsesGuest
	}
	if reach == op.StaysOutside || reach == op.UsesSettings || intent.Op.Making != nil {
		return nil
	}
	for _, name := range intent.Needs.VMs {
		v, err := intent.Needs.FindVM(home, name)
		if err != nil || v.Hardware().Extras == v.Config.Extras {
			continue
		}
		if err := p.checkDevices(v.Hardware().Extras); err != nil {
			return fmt.Errorf("until it is stopped, the VM %q has more than you may use: %w", name, err)
		}
	}
	return nil
}

// allowsHost judges one entry of an allowlist.
func (p Profile) allowsHost(destination string) bool {
	if p.Network == api.NetOpen || p.Network == api.NetBridged {
		return true
	}
	rule, err := egress.ParseRule(destination)
	if err != nil {
		return false
	}
	// An address or the host's own name can open what the public mode keeps closed. No other
	// name can, so a profile with that mode allows them all.
	name, _, _ := strings.Cut(rule.String(), ":")
	if p.Network == api.NetPublic && rule.Named() && !strings.HasSuffix(name, ".internal") {
		return true
	}
	return p.namesHost(rule)
}

// namesHost reports whether a person has put the destination in the profile's hosts.
func (p Profile) namesHost(rule egress.Rule) bool {
	name, _, _ := strings.Cut(rule.String(), ":")
	return matchesAnyGlob(p.Hosts, rule.String()) || (rule.Named() && matchesAnyGlob(p.Hosts, name))
}
