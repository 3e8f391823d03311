package prep

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Linux installs the agent as a service on the disk of a stopped VM that
// boots by EFI. A helper VM does the mounting, on a copy of the disk, so a
// failure or a crash at any point leaves the VM as it was.
func (s *Service) Linux(ctx context.Context, v *store.VM) (prepared provision.Prepared, err error) {
	err = whileStopped(ctx, v, func() error {
		defer v.RemoveUnusedFiles()
		var newDisk string
		newDisk, prepared, err = s.prepareLinuxDisk(ctx, v.Dir, v.Files.Disk, v.Record)
		if err != nil {
			return err
		}
		return v.Update(func(r *store.Record) {
			r.Files.Disk = newDisk
			markAgentInstalled(&r.Config)
		})
	})
	return prepared, err
}

// prepareLinuxDisk puts a copy that has the agent beside the disk called top, and returns
// its name. record describes the VM that the disk is for.
func (s *Service) prepareLinuxDisk(
	ctx context.Context, dir, top string, record store.Record,
) (newDisk string, prepared provision.Prepared, err error) {
	agentPath, err := programs.Guest(api.Linux, record.Config.Arch)
	if err != nil {
		return "", prepared, err
	}
	agent, err := os.Open(agentPath)
	if err != nil {
		return "", prepared, err
	}
	defer agent.Close()
	helperSource, err := s.Blueprints.DefaultSource(record.Config.Arch)
	if err != nil {
		return "", prepared, err
	}
	newDisk, err = s.Helpers.CopyDisk(ctx, record.Config.Hardware, dir, top)
	if err != nil {
		return "", prepared, err
	}
	path := filepath.Join(dir, newDisk)
	helper, err := s.Helpers.Start(ctx, blueprint.Blueprint{Source: helperSource, Owner: record.Owner}, path)
	if err != nil {
		return "", prepared, err
	}
	step := progress.Begin(ctx, "Installing the agent on the disk of "+cmp.Or(record.Name, record.Source), 0)
	defer step.End()
	prepared, err = provision.InstallAgent(ctx, helper.Client, agent)
	// The helper goes whether or not that worked, and has then written all that it will.
	return newDisk, prepared, errors.Join(helper.Explain(err), helper.Destroy(), hostfs.Sync(path))
}
