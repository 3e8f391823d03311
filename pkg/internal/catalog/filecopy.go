package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/internal/archive"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/fileserver"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/machine"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/policy"
	"github.com/mirage/mirage/pkg/internal/tree"
)

// FileCopy is file_copy.
var FileCopy = &def[FileCopyArgs, Copied]{
	Info: op.Info{
		Name: "file_copy", Title: "Copy between the host and a VM", Toolset: op.Files, Effect: op.Change,
		Description: "Copy a file or a folder of any size between the host and a running VM, as docker cp does: into the target if that is an existing folder, " +
			"and otherwise as the target. End the source with /. to copy only a folder's content. Existing files are replaced; modes, times and links are kept. " +
			"A failure leaves no partial file. For text that you have at hand use file_write. Returns where the copy landed, its counts, and what was skipped.",
	},
	Resolve: func(_ context.Context, c *call, in *FileCopyArgs) (needs op.Needs, err error) {
		if needs, err = needGuest(c, &in.Name); err != nil {
			return needs, err
		}
		in.transfer, err = planTransfer(c, &needs, in.Direction, in.HostPath, in.GuestPath, in.FilterArgs)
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

	transfer transfer
}

// Copied is the outcome of one copy.
type Copied struct {
	Source string `json:"source" desc:"What was copied."`
	Target string `json:"target" desc:"Where it landed."`
	archive.Report
}

// Notices tells of what was skipped.
func (c Copied) Notices() (notices []string) {
	for _, skipped := range c.Skipped {
		notices = append(notices, fmt.Sprintf("Skipped %q in %s: %s.", skipped.Path, c.Source, wire.Printable(skipped.Reason)))
	}
	if more := c.SkippedCount - len(c.Skipped); more > 0 {
		notices = append(notices, fmt.Sprintf("Skipped %d more in %s.", more, c.Source))
	}
	return notices
}

// transfer is a copy whose host path has been resolved.
type transfer struct {
	direction   Direction
	host, guest string
	// name is what the copy is called if it lands in a folder.
	name   string
	filter tree.Filter
}

// planTransfer resolves a copy, and adds its host path to needs.
func planTransfer(c *call, needs *op.Needs, direction Direction, host, guest string, filter FilterArgs) (transfer, error) {
	t := transfer{direction: direction, host: host, guest: guest, name: archive.NameOf(host), filter: filter.filter()}
	if _, err := tree.Compile(filter.Exclude...); err != nil {
		return t, err
	}
	if err := c.ResolvePath(&t.host); err != nil {
		return t, err
	}
	if direction == CopyIn {
		needs.Reads, needs.Implies = append(needs.Reads, t.host), append(needs.Implies, "file_write")
		return t, nil
	}
	needs.Writes, needs.Implies, t.name = append(needs.Writes, t.host), append(needs.Implies, "file_read"), archive.NameOf(guest)
	if path.Clean(guest) == "~" && t.name != "" {
		t.name = "home" // a folder called ~ is dangerous to delete
	}
	if strings.HasSuffix(host, "/") || strings.HasSuffix(host, "/.") {
		t.host += "/"
	}
	return t, nil
}

// check looks at the host's side before a VM is started or woken for the copy.
func (t transfer) check(c *call) error {
	if _, err := os.Stat(t.host); err != nil && t.direction == CopyIn {
		return errdefs.New(errdefs.From(err).Code, "cannot copy %s from the host: %w", t.host, errors.Unwrap(err))
	}
	return fileserver.CheckOutside(t.host, c.Host.Home.Private())
}

func (t transfer) run(ctx context.Context, c *call, guest *machine.Guest) (copied Copied, err error) {
	// A run's command, or anything else, may have come between the gate and this copy.
	if c.Client.Profile != "" {
		if err := policy.CheckSteady(c.Host.Home, filepath.Clean(t.host)); err != nil {
			return copied, err
		}
	}
	fence := c.Host.Home.Private()
	if t.direction == CopyIn {
		copied.Source = t.host
		copied.Target, copied.Report, err = guest.CopyIn(ctx, archive.Source{Path: t.host, Filter: t.filter, Fence: fence}, wire.Unpack{Path: t.guest, Name: t.name})
	} else {
		copied.Source = t.guest
		copied.Target, copied.Report, err = guest.CopyOut(ctx, wire.Pack{Path: t.guest, Filter: t.filter}, archive.Target{Path: t.host, Name: t.name, Fence: fence})
	}
	return copied, err
}

// RunCopyArgs are the copies around the command of a run.
type RunCopyArgs struct {
	CopyIn  []string `json:"copy_in,omitempty" desc:"HOST:GUEST paths to copy in first, such as .:/src, as file_copy does." max:"256"`
	CopyOut []string `json:"copy_out,omitempty" desc:"GUEST:HOST paths to copy out afterwards, whatever the exit code." max:"256"`
	// The filter is for the copies in: what is ignored there is often what is wanted out.
	Exclude   []string `json:"exclude,omitempty" desc:"Globs that copy_in leaves out." max:"1000"`
	Gitignore bool     `json:"gitignore,omitempty" desc:"Have copy_in respect .gitignore."`

	transfers []transfer
}

// RunCopies is what became of the copies of a run.
type RunCopies struct {
	Copies       []Copied `json:"copies,omitempty" desc:"The copies that were made, in order."`
	FailedCopies []string `json:"failed_copies,omitempty" desc:"The guest paths that could not be copied out. The notices say why."`
}

func (a *RunCopyArgs) planCopies(c *call, needs *op.Needs) error {
	add := func(direction Direction, spec, host, guest string, filter FilterArgs) error {
		if host == "" || guest == "" {
			return errdefs.New(errdefs.InvalidArgument, "%.200q is not a pair of paths", spec).
				WithHint("Write HOST:GUEST to copy in, such as .:/src, and GUEST:HOST to copy out.")
		}
		t, err := planTransfer(c, needs, direction, host, guest, filter)
		a.transfers = append(a.transfers, t)
		return err
	}
	for _, spec := range a.CopyIn {
		host, guest := cutLastColon(spec)
		if err := add(CopyIn, spec, host, guest, FilterArgs{a.Exclude, a.Gitignore}); err != nil {
			return err
		}
	}
	for _, spec := range a.CopyOut {
		guest, host, _ := strings.Cut(spec, ":")
		if err := add(CopyOut, spec, host, guest, FilterArgs{}); err != nil {
			return err
		}
	}
	if len(a.transfers) > 0 {
		needs.Implies = append(needs.Implies, "file_copy")
	}
	return nil
}

func cutLastColon(spec string) (before, after string) {
	if i := strings.LastIndexByte(spec, ':'); i >= 0 {
		return spec[:i], spec[i+1:]
	}
	return spec, ""
}

func (a RunCopyArgs) checkCopies(c *call) error {
	for _, t := range a.transfers {
		if err := t.check(c); err != nil {
			return err
		}
	}
	return nil
}

// copyIn makes the copies that come before the command.
func (a RunCopyArgs) copyIn(ctx context.Context, c *call, guest *machine.Guest, made *RunCopies) error {
	for _, t := range a.transfers[:len(a.CopyIn)] {
		copied, err := t.run(ctx, c, guest)
		if err != nil {
			return guest.Explain(err)
		}
		made.Copies = append(made.Copies, copied)
	}
	return nil
}

// copyOut makes the copies that come after the command, and returns the notices
// of all. A failure is one of them, since the command's output must not be lost:
// it may well say why the file is missing.
func (a RunCopyArgs) copyOut(ctx context.Context, c *call, guest *machine.Guest, made *RunCopies) (notices []string) {
	for _, t := range a.transfers[len(a.CopyIn):] {
		if copied, err := t.run(ctx, c, guest); err != nil {
			made.FailedCopies = append(made.FailedCopies, t.guest)
			notices = append(notices, fmt.Sprintf("%s was not copied out: %v.", t.guest, guest.Explain(err)))
		} else {
			made.Copies = append(made.Copies, copied)
		}
	}
	for _, copied := range made.Copies {
		notices = append(notices, copied.Notices()...)
	}
	return notices
}
