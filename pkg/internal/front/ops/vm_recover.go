package ops

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/front/copyout"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMRecover, &definition[api.RecoverArgs, recoverPlan, api.RecoverResult]{
		facts: op.Facts{
			Title: "Recover from the trash",
			Description: "Bring something back from the trash, which vm_list with deleted shows. A VM " +
				"comes back stopped or suspended, with its snapshots, and a volume with its data. " +
				"A deleted snapshot, or the state " +
				"that a revert replaced, comes back as a snapshot of its VM. A replaced host file goes " +
				"back to its path, and what is there now goes to the trash. If a name has been taken " +
				"since, give new_name. Returns what came back.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFrontThenAny,
			Overwrites: true,
			Making:     &making,
		},
		resolve:   resolveRecover,
		run:       runRecover,
		fleetView: recoverInFleet,
	})
}

// recoverPlan has either a deleted VM or an item.
type recoverPlan struct {
	op.Needs
	deletedVM *store.Trashed
	item      trashItem
	// newName is empty if it keeps its old one.
	newName string
}

func resolveRecover(_ context.Context, c *Call, args *api.RecoverArgs) (recoverPlan, error) {
	plan := recoverPlan{newName: args.NewName}
	if item, found := findItem(c, args.Name); found {
		err := plan.addItem(item)
		return plan, err
	}
	deleted, err := store.FindTrashed(visibleTrash(c), args.Name)
	if err != nil {
		if item, found := findDeletedVolume(c, args.Name); found {
			args.Name = item.ID
			err = plan.addItem(item)
		}
		return plan, err
	}
	args.Name = deleted.ID
	plan.deletedVM = &deleted
	needTrash(&plan.Needs, deleted.ID)
	plan.VMs = []string{deleted.Name}
	plan.Creates = []string{cmp.Or(args.NewName, deleted.Name)}
	plan.Renames = true
	plan.Config = &deleted.Config
	return plan, nil
}

func (p *recoverPlan) addItem(item trashItem) error {
	p.item = item
	needTrash(&p.Needs, item.ID)
	if item.Kind == store.KeptChanges {
		return errdefs.New(api.CodeInvalidArgument, "%s has the changes of a workspace", item.ID).
			WithHint("Bring them home with `mirage apply %s` (vm_apply).", item.ID)
	}
	if item.Kind == store.AppliedChanges {
		return errdefs.New(api.CodeInvalidArgument, "%s has what an apply overwrote", item.ID).
			WithHint("Bring that back with `mirage apply %s --undo` (vm_apply with undo).", item.ID)
	}
	if item.Kind == store.DeletedVolume {
		p.NewVolume = &op.NewVolume{Name: cmp.Or(p.newName, item.Name), SizeMB: item.Volume().SizeMB}
		return nil
	}
	if item.vm != nil {
		p.VMs = []string{item.vm.Name}
		p.Imply(api.VMSnapshot)
		return nil
	}
	if p.newName != "" {
		return errdefs.New(api.CodeInvalidArgument, "a file goes back to its own path").
			WithHint("Leave the new name out.")
	}
	p.Writes = []string{item.Name}
	return nil
}

func runRecover(ctx context.Context, c *Call, plan recoverPlan) (api.RecoverResult, error) {
	switch {
	case plan.deletedVM != nil:
		return recoverVM(ctx, c, *plan.deletedVM, plan.newName)
	case plan.NewVolume != nil:
		volume, err := plan.item.RecoverVolume(ctx, plan.NewVolume.Name)
		return api.RecoverResult{Volume: volume.Name}, err
	case plan.item.vm != nil:
		return recoverSnapshot(ctx, c, plan.item, plan.newName)
	default:
		return recoverFiles(ctx, c, plan.item)
	}
}

func recoverVM(
	ctx context.Context, c *Call, deleted store.Trashed, name string,
) (api.RecoverResult, error) {
	if err := deleted.Recover(ctx, cmp.Or(name, deleted.Name), c.Grant.TTL); err != nil {
		return api.RecoverResult{}, err
	}
	return api.RecoverResult{VMResult: vmResult(deleted.VM)}, nil
}

func recoverSnapshot(
	ctx context.Context, c *Call, item trashItem, name string,
) (api.RecoverResult, error) {
	v, err := refTo(item.vm).load(c)
	if err != nil {
		const format = "it belongs to %s, which is in the trash too"
		return api.RecoverResult{}, errdefs.New(api.CodeWrongState, format, item.vm.Name).
			WithHint("First bring that back with `mirage recover %s` (vm_recover).", item.VMID)
	}
	if err := v.CheckSnapshotName(name); err != nil {
		return api.RecoverResult{}, err
	}
	if name == "" {
		name = item.Name
		// Mirage named a replaced state by itself, so it may add a number to find a free name.
		for n := 2; item.Kind == store.ReplacedState && v.Snapshots().CheckFree(name) != nil; n++ {
			name = item.Name + "-" + strconv.Itoa(n)
		}
	}
	snapshot, err := v.RecoverSnapshot(ctx, item.Item, name)
	if err != nil {
		return api.RecoverResult{}, err
	}
	next := fmt.Sprintf("`mirage revert %s %s` (vm_revert) takes the VM there.", v.Name, snapshot.Name)
	notices := []string{notice.Remark(next)}
	if snapshot.IsCheckpoint() {
		notices = append(notices, fmt.Sprintf("It is a checkpoint again, so newer ones push it out. "+
			"To keep it, use `mirage snapshots rename %s %s NAME` (snapshot_rename).", v.Name, snapshot.Name))
	}
	return api.RecoverResult{VMResult: vmResult(v, notices...), Snapshot: snapshot.Name}, nil
}

// recoverFiles lands the files as a copy out would, so what it replaces goes to the trash too.
func recoverFiles(ctx context.Context, c *Call, item trashItem) (api.RecoverResult, error) {
	var result api.RecoverResult
	stage, err := c.Home.Stage()
	if err != nil {
		return result, err
	}
	defer stage.Discard()
	staged := archive.Staged{Path: stage.Path("files")}
	if err := item.CopyFiles(staged.Path, item.files); err != nil {
		return result, err
	}
	options := copyout.Options{Home: c.Home, Target: archive.Target{Path: item.Name, Trusted: true}}
	// An agent gets no protected file back, since its own guest may have written it earlier.
	if c.Client.IsPerson() {
		options.Writable = []string{"*"}
	}
	outcome, err := copyout.Land(ctx, staged, options)
	if err != nil {
		return result, err
	}
	if outcome.SkippedCount > 0 {
		skipped := outcome.Skipped[0]
		path := filepath.Join(item.Name, skipped.Path)
		return result, errdefs.New(api.CodeDenied, "%q was not recovered: %s", path, skipped.Reason).
			WithHint("It is still in the trash. A person can bring it back with `mirage recover %s`.", item.ID)
	}

	for _, file := range item.files {
		result.Files = append(result.Files, file.HostPath)
	}
	if outcome.Trash.ID != "" {
		result.Notices = []string{fmt.Sprintf(
			"What was there is now in the trash, and `mirage recover %s` (vm_recover) brings it back.",
			outcome.Trash.ID)}
	}
	return result, item.PurgeFiles(ctx, item.files...)
}

func recoverInFleet(args api.RecoverArgs) op.FleetView {
	return renameInFleet(args.Name, args.NewName)
}
