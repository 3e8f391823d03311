package vm

import "net/netip"

// NetworkMemory is what a guest's programs may remember of their network. It is
// saved with the guest's memory, so that they carry on in a fork.
type NetworkMemory struct {
	// Answers are the results of their DNS look-ups.
	Answers []Answer `json:"answers,omitempty"`
	// Authority names the certificate authority that they trust. It holds no key.
	Authority string `json:"authority,omitempty"`
	// Bridged says that the guest's network card was made for a bridge.
	Bridged bool `json:"bridged,omitempty"`
}

// Answer is an address that a guest was given for a name.
type Answer struct {
	Name string     `json:"name"`
	Addr netip.Addr `json:"addr"`
	// StandIn says that Addr is made up. It leads to the IPv6 Targets or, without
	// any, to wherever the host's proxy finds the name.
	StandIn bool         `json:"stand_in,omitempty"`
	Targets []netip.Addr `json:"targets,omitempty"`
}
