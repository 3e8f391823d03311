package spawn

import (
	"cmp"

	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// AgentPath returns the path of the current agent for a guest. With an error it is "".
func AgentPath(guest vm.Config) (string, error) {
	return programs.Guest(guest.OS, cmp.Or(guest.System().Arch, guest.Arch))
}

// AgentBuild names the current agent for a guest, or is "" if none is installed.
func AgentBuild(guest vm.Config) string {
	path, err := AgentPath(guest)
	if err != nil {
		return ""
	}
	build, _ := wire.BuildOf(path)
	return build.ID
}
