package ops

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/copyout"
	"github.com/mirage/mirage/pkg/internal/front/export"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMExport, &definition[api.ExportArgs, exportPlan, api.ExportResult]{
		facts: op.Facts{
			Title: "Export a VM to a file",
			Description: "Write a VM's disk and hardware to one compressed file on the host, for a " +
				"backup or for vm_import on another host. A running VM pauses briefly and carries on. " +
				"Memory, snapshots, mounts, volumes, network rules, secrets and deleted files are left out. For a " +
				"copy on this host, vm_clone is instant. An existing file is refused unless replace is " +
				"set. Returns the file's size, or a job if it takes long.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMClone, api.FileRead),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Overwrites: true,
		},
		resolve: resolveExport,
		run:     runExport,
	})
}

type exportPlan struct {
	op.Needs
	source        sourceRef
	path          string
	replace       bool
	withFreeSpace bool
}

func resolveExport(_ context.Context, c *Call, args *api.ExportArgs) (exportPlan, error) {
	plan := exportPlan{replace: args.Replace, withFreeSpace: args.WithFreeSpace}
	var err error
	plan.source, err = needMoment(c, &plan.Needs, &args.Name, args.Snapshot)
	if err != nil {
		return plan, err
	}
	if err := c.resolvePath(&args.Path); err != nil {
		return plan, err
	}
	plan.path = args.Path
	plan.Writes = []string{args.Path}

	v := plan.source.found.VM
	// The file has no place for network rules, so an import would get the default.
	if network := confinement(c, v); network.Confined() && defaultNetwork(c).Wider(network.Mode) {
		plan.AddRisks(op.NewRisk(config.RiskWidening,
			"Export the VM %s, whose network you set to %s. "+
				"A VM that is imported from the file can reach the internet.", v.Name, network.Mode))
	}
	if args.WithFreeSpace {
		plan.AddRisks(riskOfFreeSpace(c, v.Owner, "the VM "+v.Name, args.Path)...)
	}
	return plan, nil
}

// riskOfFreeSpace covers sending the deleted files on a disk that is not the caller's own.
func riskOfFreeSpace(c *Call, owner, what, where string) []op.Risk {
	if c.owns(owner) {
		return nil
	}
	const format = "Send the disk of %s to %s with its free space, which may hold deleted keys."
	return []op.Risk{op.NewRisk(config.RiskCredentials, format, what, where)}
}

func runExport(ctx context.Context, c *Call, plan exportPlan) (api.ExportResult, error) {
	source, err := plan.source.load(c)
	if err != nil {
		return api.ExportResult{}, err
	}
	replaced, err := plan.trashExistingFile(c)
	if err != nil {
		return api.ExportResult{}, err
	}
	sent, err := c.Exporter.ToFile(ctx, source, plan.path, plan.withFreeSpace)
	if err != nil {
		if replaced != nil {
			_ = replaced.Purge(ctx) // nothing was replaced after all
		}
		return api.ExportResult{}, err
	}
	info, err := os.Stat(plan.path)
	if err != nil {
		return api.ExportResult{}, err
	}

	sent.Notices = append(sent.Notices, leftOutVolumeNotices(source)...)
	sent.Notices = append(sent.Notices, plainTextNotices("file", configOfMoment(source))...)
	if replaced != nil {
		sent.Notices = append(sent.Notices, fmt.Sprintf(
			"`mirage recover %s` (vm_recover) brings back the file that this replaced.", replaced.ID))
	}
	return api.ExportResult{
		Path:    plan.path,
		Digest:  sent.Digest,
		Bytes:   info.Size(),
		LeftOut: describeLeftOut(sent),
	}, nil
}

// trashExistingFile keeps a copy in the trash of the file that the export will replace.
// It returns nil if there is none.
func (p exportPlan) trashExistingFile(c *Call) (*store.Item, error) {
	if err := copyout.CheckFile(p.path); err != nil {
		return nil, err
	}
	info, err := os.Lstat(p.path)
	if err != nil {
		return nil, nil //nolint:nilerr // the export reports a path that it cannot write
	}
	if !p.replace || !info.Mode().IsRegular() {
		return nil, errdefs.New(api.CodeAlreadyExists, "%s exists already", p.path).
			WithHint("Name a new file, or pass --replace (replace) to overwrite a regular one.")
	}
	keeper := c.Home.KeepFiles(filepath.Dir(p.path))
	if err := keeper.Keep(p.path); err != nil {
		return nil, err
	}
	return &keeper.Item, nil
}

func describeLeftOut(sent export.Sent) api.LeftOut {
	leftOut := api.LeftOut{Notices: sent.Notices}
	for _, file := range sent.Removed {
		removed := api.RemovedFile{Kind: string(file.Kind), Path: file.Path, Volume: file.Volume}
		leftOut.Removed = append(leftOut.Removed, removed)
	}
	return leftOut
}
