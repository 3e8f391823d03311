package prep

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// RenewAgent gives the current agent to a claimed macOS guest that is about to boot. That
// cannot wait until it runs: only from outside can a new agent be granted the screen.
// Other guests get the current agent as they boot.
func RenewAgent(ctx context.Context, v *store.VM) error {
	if !v.Config.System().DiskEditedOnHost || !v.Config.Agent || v.Memory != nil {
		return nil
	}
	agent, err := spawn.AgentPath(v.Config)
	if err != nil {
		return err
	}
	build, err := wire.BuildOf(agent)
	if err != nil {
		return err
	}
	if build.ID == v.Files.AgentBuild {
		return nil
	}
	step := progress.Begin(ctx, "Putting the current agent in "+v.Name, 0)
	defer step.End()
	return editMacDisk(v, func(path string) error { return macos.UpdateAgent(ctx, path, agent) })
}

// editMacDisk works on a clone of a claimed VM's disk, which takes the disk's place only if
// all went well. Every edit leaves a disk that has the current agent.
func editMacDisk(v *store.VM, edit func(path string) error) error {
	defer v.RemoveUnusedFiles()
	edited := disk.NewRawName()
	if err := hostfs.Clone(v.Path(v.Files.Disk), v.Path(edited)); err != nil {
		return err
	}
	if err := edit(v.Path(edited)); err != nil {
		return err
	}
	if err := hostfs.Sync(v.Path(edited)); err != nil {
		return err
	}
	return v.Update(func(r *store.Record) {
		r.Files.Disk = edited
		markCurrentAgent(r)
	})
}

// markCurrentAgent records that the guest's disk has the agent that this host has now.
func markCurrentAgent(r *store.Record) {
	r.Config.Agent = true
	r.Files.AgentBuild = spawn.AgentBuild(r.Config)
}
