package ops

import (
	"context"
	"fmt"
	"path"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// FileCopy is file_copy.
var FileCopy = &def[FileCopyArgs, Copied]{
	Info: op.Info{
		Name: "file_copy", Title: "Copy between the host and a VM", Toolset: op.Files, Effect: op.Change, Overwrites: true,
		Description: "Copy a file or a folder of any size between the host and a running VM, as docker cp does: into the target if that is an existing folder, " +
			"and otherwise as the target. End the source with /. to copy only a folder's content. Modes, times, links and holes are kept. " +
			"A copy in leaves out credential files such as .env. A copy out leaves the host's .git, Git hooks and editor settings alone, and puts " +
			"each file that it replaces in the trash. For text at hand use file_write. Returns where the copy landed, and what was skipped or replaced.",
	},
	Resolve: func(_ context.Context, c *call, in *FileCopyArgs) (needs op.Needs, err error) {
		if needs, err = needGuest(c, &in.Name); err != nil {
			return needs, err
		}
		err = in.plan(c, &needs)
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in FileCopyArgs) (Copied, error) {
		if err := in.transfer.check(c); err != nil {
			return Copied{}, err
		}
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (Copied, error) { return in.transfer.run(ctx, c, guest) })
	},
}

// Direction is the way that a copy goes, as the guest sees it.
type Direction string

// The directions.
const (
	CopyIn  Direction = "in"
	CopyOut Direction = "out"
)

// FileCopyArgs are the arguments of file_copy.
type FileCopyArgs struct {
	Name      string    `json:"name" desc:"The VM to copy into or out of." pattern:"name"`
	Direction Direction `json:"direction" desc:"in copies host_path to guest_path, and out the other way." enum:"in,out"`
	HostPath  string    `json:"host_path" desc:"Path on the host, such as ./app. A relative one starts from the server's folder." min:"1" max:"4096"`
	GuestPath string    `json:"guest_path" desc:"Path in the VM, such as /src. Missing parents of the target are made." min:"1" max:"4096"`
	FilterArgs
	WritableArg
	DryRun bool `json:"dry_run,omitempty" desc:"Only report what a copy out would do."`

	transfer transfer
}

func (a *FileCopyArgs) plan(c *call, needs *op.Needs) error {
	a.transfer = transfer{
		direction: a.Direction, host: a.HostPath, guest: a.GuestPath,
		filter: a.filter(), writable: a.Writable, dryRun: a.DryRun,
	}
	return a.transfer.plan(c, needs)
}

// Copied is the outcome of one copy.
type Copied struct {
	Source string `json:"source" desc:"What was copied."`
	Target string `json:"target" desc:"Where it landed."`
	archive.Report
	ReplacedCount int      `json:"replaced_count,omitempty" desc:"How many host files got another content."`
	Replaced      []string `json:"replaced,omitempty" desc:"The first 50 of them."`
	TrashID       string   `json:"trash_id,omitempty" desc:"Id with which vm_recover brings them back as they were."`
	DryRun        bool     `json:"dry_run,omitempty" desc:"Whether nothing was changed."`
	Notices       []string `json:"notices,omitempty" desc:"What was left out or replaced, and the step that changes that."`

	// leftInGuest says that a copy out has held back work that only the guest has.
	leftInGuest bool
}

func (c Copied) skippedNotices() (notices []string) {
	for _, skipped := range c.Skipped {
		notices = append(notices, fmt.Sprintf("Skipped %q in %s: %s.", skipped.Path, c.Source, wire.Printable(skipped.Reason)))
	}
	if more := c.SkippedCount - len(c.Skipped); more > 0 {
		notices = append(notices, fmt.Sprintf("Skipped %d more in %s.", more, c.Source))
	}
	return notices
}

func (c Copied) changedNotices() (notices []string) {
	for _, name := range c.Changed {
		notices = append(notices, fmt.Sprintf("%q changed while it was being copied, so its copy may mix old and new content.",
			path.Join(c.Source, name)))
	}
	return notices
}
