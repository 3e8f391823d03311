package api

// VMTunnel joins its caller's streams to one call to a VM's agent.
const VMTunnel Operation[TunnelArgs, struct{}] = "vm_tunnel"

// TunnelArgs are the arguments of vm_tunnel.
type TunnelArgs struct {
	Name   string `json:"name" desc:"The VM whose agent to reach." pattern:"name"`
	CopyTo string `json:"copy_to,omitempty" desc:"The guest path of a copy in that begins with this call, and so gets a checkpoint." max:"4096" holds:"text"`
}
