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

// Recover is vm_recover.
var Recover = &def[RecoverArgs, RecoverResult]{
	Info: op.Info{
		Name: "vm_recover", Title: "Recover from the trash", Toolset: op.Manage, Effect: op.Change, Overwrites: true,
		Description: "Bring something back from the trash, which vm_list with deleted shows. A VM comes back stopped or suspended, with its " +
			"snapshots. A deleted snapshot, or the state that a revert replaced, comes back as a snapshot of its VM. A replaced host file goes " +
			"back to its path, and what is there now goes to the trash. If a name has been taken since, give new_name. Returns what came back.",
	},
	Resolve: resolveRecover,
	Run: func(ctx context.Context, c *call, in RecoverArgs) (RecoverResult, error) {
		switch {
		case in.vm != nil:
			return recoverVM(ctx, c, *in.vm, in.NewName)
		case in.item.vm != nil:
			return recoverSnapshot(ctx, c, in.item, in.NewName)
		default:
			return recoverFiles(ctx, c, in.item)
		}
	},
}

// RecoverArgs are the arguments of vm_recover.
type RecoverArgs struct {
	Name    string `json:"name" desc:"An id from the trash, or a deleted VM's name. Of several with one name, the latest is taken." pattern:"name"`
	NewName string `json:"new_name,omitempty" desc:"The name to give a VM or a snapshot. Default: its old one." pattern:"name"`

	// One of these is what the gate has judged, and so what comes back.
	vm   *store.Trashed
	item trashed
}

// RecoverResult is the result of vm_recover. For host files it describes no VM.
type RecoverResult struct {
	Changed
	Snapshot string   `json:"snapshot,omitempty" desc:"The snapshot that came back."`
	Files    []string `json:"files,omitempty" desc:"The host files that came back."`
}

func resolveRecover(_ context.Context, c *call, in *RecoverArgs) (op.Needs, error) {
	item, isItem := findItem(c, in.Name)
	if isItem {
		in.item = item
		pinTrash(c, item.ID)
	}
	switch {
	case isItem && item.vm != nil:
		return op.Needs{VMs: []string{item.vm.Name}, Implies: []string{"vm_snapshot"}}, nil
	case isItem && in.NewName != "":
		return op.Needs{}, errdefs.New(api.CodeInvalidArgument, "a file goes back to its own path").WithHint("Leave the new name out.")
	case isItem:
		return op.Needs{Writes: []string{item.Name}}, nil
	}
	t, err := findTrashed(c, in.Name)
	if err != nil {
		return op.Needs{}, err
	}
	in.Name, in.vm = t.ID, &t
	pinTrash(c, t.ID)
	return op.Needs{VMs: []string{t.Name}, Creates: []string{cmp.Or(in.NewName, t.Name)}, Renames: true, Config: &t.Config}, nil
}

func recoverVM(ctx context.Context, c *call, t store.Trashed, name string) (RecoverResult, error) {
	err := t.Recover(ctx, cmp.Or(name, t.Name), c.Grant.TTL)
	return RecoverResult{Changed: changed(t.VM)}, err
}

func recoverSnapshot(ctx context.Context, c *call, item trashed, name string) (RecoverResult, error) {
	v, err := item.liveVM(c)
	if err != nil {
		return RecoverResult{}, err
	}
	if name == "" {
		name = item.Name
		// Nobody chose the name of a state, so it need not stand in the way.
		for n := 2; item.Kind == store.ReplacedState && v.Snapshots().CheckFree(name) != nil; n++ {
			name = item.Name + "-" + strconv.Itoa(n)
		}
	}
	snapshot, err := v.RecoverSnapshot(ctx, item.Item, name)
	if err != nil {
		return RecoverResult{}, err
	}
	next := fmt.Sprintf("`mirage revert %s %s` (vm_revert) takes the VM there.", v.Name, snapshot.Name)
	return RecoverResult{Changed: changed(v, notice.Remark(next)), Snapshot: snapshot.Name}, nil
}

// recoverFiles lands the files as a copy out would, so that nothing is lost by it either.
func recoverFiles(ctx context.Context, c *call, item trashed) (result RecoverResult, err error) {
	stage, err := c.Host.Home.Stage()
	if err != nil {
		return result, err
	}
	defer stage.Discard()
	staged := archive.Staged{Path: stage.Path("files")}
	if err := item.CopyFiles(staged.Path, item.files); err != nil {
		return result, err
	}
	options := copyout.Options{Home: c.Host.Home, Target: archive.Target{Path: item.Name, Trusted: true}}
	// What an agent brings back may be what its guest wrote there earlier.
	if c.Client.Profile == "" {
		options.Writable = []string{"*"}
	}
	outcome, err := copyout.Land(ctx, staged, options)
	if err != nil {
		return result, err
	}
	if outcome.SkippedCount > 0 {
		return result, errdefs.New(api.CodeDenied, "%q was not recovered: %s", filepath.Join(item.Name, outcome.Skipped[0].Path), outcome.Skipped[0].Reason).
			WithHint("It is still in the trash. A person can bring it back with `mirage recover %s`.", item.ID)
	}

	for _, file := range item.files {
		result.Files = append(result.Files, file.HostPath)
	}
	if outcome.Trash.ID != "" {
		result.Notices = []string{fmt.Sprintf("What was there is now in the trash, and `mirage recover %s` (vm_recover) brings it back.", outcome.Trash.ID)}
	}
	return result, item.PurgeFiles(ctx, item.files...)
}
