package vm

// Mac is what Mirage knows of an installed macOS.
type Mac struct {
	// Release is the version that was installed, such as 15.3.1.
	Release string `json:"release"`
	// Provision says that prep can have macOS make the account, which it does
	// only on its very first boot. It stays set until that prep has finished.
	Provision bool `json:"provision,omitempty"`
	// MinCPUs and MinMemoryMB are the least that the system boots with, if that is known.
	MinCPUs     int `json:"min_cpus,omitempty" since:"1"`
	MinMemoryMB int `json:"min_memory_mb,omitempty" since:"1"`
}

// Provisioning reports whether the next boot is the one in which prep has macOS
// make the account, and reaches the guest by SSH.
func (b Bundle) Provisioning() bool {
	return b.Config.Mac.Provision && b.Files.Password != "" && !b.Config.Agent
}

// AwaitsAgentBySSH reports whether the next boot is only for sending the agent by SSH.
func (b Bundle) AwaitsAgentBySSH() bool {
	return b.Provisioning() || b.Config.System().DiskEditedOnHost && b.Config.AgentPending
}
