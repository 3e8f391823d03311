package policy

import (
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// This file describes a profile to its caller. It judges no call.

// Summary is a profile as its caller may see it.
type Summary struct {
	Name         string          `json:"name"`
	Allow        []string        `json:"allow"`
	Ask          []string        `json:"ask"`
	Deny         []string        `json:"deny"`
	AskAbout     []config.Risk   `json:"ask_about"`
	OwnOnly      bool            `json:"own_vms_only"`
	ReadFolders  []string        `json:"host_folders_read_only"`
	WriteFolders []string        `json:"host_folders_writable"`
	Workspaces   Workspaces      `json:"host_folders_only_as_workspace,omitzero"`
	Network      api.NetworkMode `json:"widest_network"`
	Hosts        []string        `json:"hosts"`
	Secrets      []string        `json:"secrets"`
	MaxVMs       int             `json:"max_vms,omitempty"`
	MaxCPUs      int             `json:"max_cpus,omitempty"`
	MaxMemoryMB  int             `json:"max_memory_mb,omitempty"`
	MaxDiskMB    int             `json:"max_disk_mb,omitempty"`
	TTLSeconds   int             `json:"ttl_s,omitempty"`
}

// Workspaces are the host folders that a caller can change only through a workspace.
type Workspaces struct {
	Folders []string `json:"folders"`
	// ApplyAsks says that writing changes back to them waits for a person.
	ApplyAsks bool `json:"apply_needs_approval"`
}

// Summary tells a caller what it may do, so that it need not find out by trying.
func (p Profile) Summary() Summary {
	return Summary{
		Name:         p.client.Profile,
		Allow:        p.spelledOut(p.Allow),
		Ask:          p.Ask,
		Deny:         p.Deny,
		AskAbout:     p.AskedRisks(),
		OwnOnly:      p.OwnOnly,
		ReadFolders:  p.resolveAll(p.Read),
		WriteFolders: p.resolveAll(p.Write),
		Workspaces:   p.workspaces(),
		Network:      p.Network,
		Hosts:        p.Hosts,
		Secrets:      p.Secrets,
		MaxVMs:       p.Quota.VMs,
		MaxCPUs:      p.Quota.CPUs,
		MaxMemoryMB:  p.Quota.MemoryMB,
		MaxDiskMB:    p.Quota.DiskMB,
		TTLSeconds:   int(p.TTL.Seconds()),
	}
}

func (p Profile) workspaces() Workspaces {
	writable := p.foldersFor(writing)
	folders := slices.DeleteFunc(p.resolveAll(p.Workspaces), func(folder string) bool {
		return withinAny(folder, writable)
	})
	if len(folders) == 0 {
		return Workspaces{}
	}
	return Workspaces{Folders: folders, ApplyAsks: p.AsksAbout(config.RiskApply)}
}

// spelledOut puts the names of the operations in place of config.SandboxRule, which would
// tell a caller nothing.
func (p Profile) spelledOut(rules []string) []string {
	i := slices.Index(rules, config.SandboxRule)
	if i < 0 {
		return rules
	}
	return slices.Concat(rules[:i], matchingOperations(p.catalog, config.SandboxRule), rules[i+1:])
}
