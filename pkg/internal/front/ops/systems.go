package ops

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/systems"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// System is one entry of the catalog.
type System struct {
	ID         string       `json:"id" desc:"Give this as system to vm_create."`
	Name       string       `json:"name" desc:"What it is."`
	OS         api.OS       `json:"os" desc:"linux, macos or other."`
	Kind       systems.Kind `json:"kind" desc:"disk (ready to boot, with cloud-init), iso (an installer) or ipsw (macOS)."`
	Arches     []api.Arch   `json:"arches" desc:"The architectures for which it is published."`
	Downloaded bool         `json:"downloaded" desc:"Whether this host has a copy for its own architecture."`
}

func listSystems(c *call) ([]System, error) {
	known, err := systems.Load(c.Host.Home)
	list := make([]System, len(known))
	for i, system := range known {
		list[i] = System{ID: system.ID, Name: system.Name, OS: system.OS, Kind: system.Kind, Arches: system.Arches()}
		if source, err := system.Source(vm.HostArch); err == nil {
			_, list[i].Downloaded = source.Cached(c.Host.Home.Cache)
		}
	}
	return list, err
}
