package ops

import (
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// An agent may use the network that a person gave a VM, but not widen it. So a VM's network
// records who chose it.

func (s machineSettings) changesNetwork() bool {
	return s.args.Net != "" || s.args.Allow != nil || s.args.Secrets != nil
}

func (s machineSettings) applyNetwork(network *vm.Network) (err error) {
	if s.args.Net != "" {
		network.Mode, network.Bridge, err = egress.ParseMode(s.args.Net)
		if err != nil {
			return err
		}
	}
	if s.args.Allow != nil {
		network.Allow = s.args.Allow
	}
	if s.args.Secrets != nil {
		network.Secrets = slices.Compact(slices.Sorted(slices.Values(s.args.Secrets)))
	}
	policy, err := egress.NewPolicy(*network)
	if err != nil {
		return err
	}
	network.Allow = policy.Rules()
	return nil
}

// allowIsUnenforced reports whether the call names a public host although the network
// lets the guest reach them all.
func (s machineSettings) allowIsUnenforced(network vm.Network) bool {
	policy, _ := egress.NewPolicy(network) // apply has checked the rules
	return len(s.args.Allow) > 0 && policy.HasRedundantRules()
}

// noteAuthor records who has just changed a network.
func (s machineSettings) noteAuthor(before vm.Network, now *vm.Network) {
	if s.byPerson {
		now.Author = vm.ByPerson
		if s.args.Secrets != nil {
			now.AgentSecrets = nil
		}
		return
	}
	now.Author = vm.ByAgent
	// A person's limit stays theirs, whatever an agent changes within it.
	if before.Confined() {
		now.Author = vm.ByPerson
	}
	personsSecrets := without(before.Secrets, before.AgentSecrets)
	now.AgentSecrets = without(now.Secrets, personsSecrets)
}

// givenConfig returns what a VM has been given already, which nobody need approve again.
// A network with no author is its owner's.
func givenConfig(record store.Record) *vm.Config {
	config := record.Config
	if config.Network.Author == "" && record.Owner == "" {
		config.Network.Author = vm.ByPerson
	}
	return &config
}

// confinement returns the network that a person has kept narrower than the internet
// for a VM, or nothing. It holds for an agent's copies of that VM too.
func confinement(c *Call, v *store.VM) vm.Network {
	network := givenConfig(v.Record).Network
	if c.Client.IsPerson() || !network.Confined() {
		return vm.Network{}
	}
	return vm.Network{Mode: network.Mode, Allow: slices.Clone(network.Allow), Author: vm.ByPerson}
}

// defaultNetwork is the host's default mode, narrowed to what the caller may have.
func defaultNetwork(c *Call) api.NetworkMode {
	mode, widest := c.Settings.Network, c.Scope.Network
	if widest != "" && mode.Wider(widest) {
		return widest
	}
	return mode
}

// emptyConfig is the Needs.Before of a VM that inherits no network, mount or device.
func emptyConfig(c *Call) *vm.Config {
	return &vm.Config{Network: vm.Network{Mode: defaultNetwork(c)}}
}
