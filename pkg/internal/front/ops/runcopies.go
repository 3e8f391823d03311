package ops

import (
	"context"
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// RunCopyArgs are the copies around the command of a run.
type RunCopyArgs struct {
	CopyIn  []string `json:"copy_in,omitempty" desc:"HOST:GUEST paths to copy in first, such as .:/src, as file_copy does." max:"256"`
	CopyOut []string `json:"copy_out,omitempty" desc:"GUEST:HOST paths to copy out afterwards, whatever the exit code." max:"256"`
	// The filter is for the copies in: what is ignored there is often what is wanted out.
	Exclude   []string `json:"exclude,omitempty" desc:"Globs that copy_in leaves out." max:"1000"`
	Gitignore bool     `json:"gitignore,omitempty" desc:"Have copy_in leave out what Git ignores."`

	transfers []transfer
}

// RunCopies is what became of the copies of a run.
type RunCopies struct {
	Copies       []Copied `json:"copies,omitempty" desc:"The copies that were made, in order."`
	FailedCopies []string `json:"failed_copies,omitempty" desc:"The guest paths that could not be copied out. The notices say why."`
	InTrash      bool     `json:"in_trash,omitempty" desc:"Whether the VM went to the trash, because it has files that were not copied out."`
}

func (a *RunCopyArgs) planCopies(c *call, needs *op.Needs, writable []string) error {
	add := func(spec string, t transfer) error {
		if t.host == "" || t.guest == "" {
			return errdefs.New(api.CodeInvalidArgument, "%.200q is not a pair of paths", spec).
				WithHint("Write HOST:GUEST to copy in, such as .:/src, and GUEST:HOST to copy out.")
		}
		err := t.plan(c, needs)
		a.transfers = append(a.transfers, t)
		return err
	}
	for _, spec := range a.CopyIn {
		host, guest := cutLastColon(spec)
		filter := FilterArgs{a.Exclude, a.Gitignore}.filter()
		if err := add(spec, transfer{direction: CopyIn, host: host, guest: guest, filter: filter}); err != nil {
			return err
		}
	}
	for _, spec := range a.CopyOut {
		guest, host, _ := strings.Cut(spec, ":")
		if vm.CheckName(guest) == nil && strings.HasPrefix(host, "/") && strings.Contains(host, ":") {
			guest, host = cutLastColon(spec) // NAME:/PATH:HOST, which plan refuses
		}
		if err := add(spec, transfer{direction: CopyOut, host: host, guest: guest, writable: writable}); err != nil {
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
func (a RunCopyArgs) copyOut(ctx context.Context, c *call, scratch *machine.Scratch, made *RunCopies) (notices []string) {
	// A file that is missing, as after a failed build, is not worth saving the memory for.
	leftInGuest, onlyMissing := false, true
	for _, t := range a.transfers[len(a.CopyIn):] {
		copied, err := t.run(ctx, c, scratch.Guest)
		if err != nil || copied.leftInGuest {
			leftInGuest = true
			onlyMissing = onlyMissing && errdefs.Is(err, api.CodeNotFound)
		}
		if err != nil {
			made.FailedCopies = append(made.FailedCopies, t.guest)
			notices = append(notices, fmt.Sprintf("%s was not copied out: %v.", t.guest, scratch.Explain(err)))
			continue
		}
		made.Copies = append(made.Copies, copied)
	}
	for i, copied := range made.Copies {
		notices = append(notices, copied.Notices...)
		made.Copies[i].Notices = nil
	}
	// A run that was cancelled is not wanted any more.
	if !leftInGuest || ctx.Err() != nil {
		return notices
	}

	if err := c.Host.Rescue(ctx, scratch, !onlyMissing); err != nil {
		return append(notices, fmt.Sprintf("The VM could not be kept in the trash, so what was not copied out is lost: %v.", err))
	}
	made.InTrash = true
	return append(notices, fmt.Sprintf("The VM is in the trash with its files. Get them with `mirage recover %[1]s` (vm_recover), "+
		"`mirage start %[1]s` (vm_start) and `mirage cp %[1]s:PATH .` (file_copy).", scratch.VM.Name))
}
