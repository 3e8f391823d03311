package ops

import (
	"slices"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// What a person gave a VM, an agent may use, but not widen. This file keeps track of
// which is which.

// given returns a VM's configuration as what its caller need not ask for again.
func given(record store.Record) *vm.Config {
	config := record.Config
	if config.Network.Author == "" && record.Owner == "" {
		config.Network.Author = vm.ByPerson
	}
	return &config
}

// noteAuthor records who has just changed a network.
func (a MachineArgs) noteAuthor(c *call, before vm.Network, now *vm.Network) {
	if c.Client.Profile == "" {
		now.Author = vm.ByPerson
		if a.Secrets != nil {
			now.AgentSecrets = nil
		}
		return
	}
	now.Author = vm.ByAgent
	if before.Confined() {
		now.Author = vm.ByPerson
	}
	now.AgentSecrets = without(now.Secrets, without(before.Secrets, before.AgentSecrets))
}

// confinement returns the network that a person has kept narrower than the internet
// for a VM, or nothing. It holds for an agent's copies of that VM too.
func confinement(c *call, v *store.VM) vm.Network {
	network := given(v.Record).Network
	if c.Client.Profile == "" || !network.Confined() {
		return vm.Network{}
	}
	return vm.Network{Mode: network.Mode, Allow: slices.Clone(network.Allow), Author: vm.ByPerson}
}

// inherit gives an agent's copy of a VM the network and the mounts that the VM has now.
// A snapshot may have some that a person has taken away since.
func inherit(c *call, source machine.Source, config *vm.Config) {
	if c.Client.Profile != "" && source.VM != nil {
		present := given(source.VM.Record)
		config.Network, config.Mounts = present.Network, present.Mounts
	}
}
