package machine

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// agentFor returns the path of the current agent for a guest, or "" if none is installed.
func agentFor(config vm.Config) string {
	arch := config.Arch
	if config.OS == api.MacOS {
		arch = api.ARM64
	}
	path, _ := programs.Guest(config.OS, arch)
	return path
}

// agentBuild names the current agent for a guest, or is "" if none is installed.
func agentBuild(config vm.Config) string {
	build, _ := wire.BuildOf(agentFor(config))
	return build.ID
}

// renewMacAgent gives the current agent to a claimed macOS guest that is about to boot. That
// cannot wait until it runs: only from outside can a new agent be granted the screen.
func renewMacAgent(ctx context.Context, v *store.VM) error {
	if v.Config.OS != api.MacOS || !v.Config.Agent || v.Memory != nil {
		return nil
	}
	agent, err := programs.Guest(api.MacOS, api.ARM64)
	if err != nil {
		return err
	}
	if build, err := wire.BuildOf(agent); err != nil || build.ID == v.Files.AgentBuild {
		return err
	}
	defer progress.Begin(ctx, "Putting the current agent in "+v.Name, 0).End()
	return editMacDisk(v, func(path string) error { return macos.UpdateAgent(ctx, path, agent) })
}
