package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// runCopies are the copies around the command of a run.
type runCopies struct {
	in, out []runCopy
}

// runCopy is one of them. It is made on this machine, or by the front of a fleet.
type runCopy struct {
	// guestPath names it in a result.
	guestPath string
	// here is nil for a copy that the front makes.
	here *hostCopy
	// index is its place among the copies in and then the copies out.
	index int
}

// planRunCopies resolves the host paths, and adds what the copies touch to needs.
func planRunCopies(c *Call, needs *op.Needs, args api.RunArgs) (runCopies, error) {
	var copies runCopies
	// The filter is only for the copies in: what Git ignores is often what is wanted out.
	filter := pathfilter.Filter{Exclude: args.Exclude, Gitignore: args.Gitignore}
	for _, spec := range args.CopyIn {
		host, guest := vm.CutLastColon(spec)
		planned := &hostCopy{direction: api.CopyIn, host: host, guest: guest, filter: filter}
		if err := resolvePair(c, needs, spec, planned); err != nil {
			return copies, err
		}
		copies.in = append(copies.in, runCopy{guestPath: guest, here: planned})
	}
	for _, spec := range args.CopyOut {
		guest, host, _ := strings.Cut(spec, ":")
		if vm.CheckName(guest) == nil && strings.HasPrefix(host, "/") && strings.Contains(host, ":") {
			guest, host = vm.CutLastColon(spec) // NAME:/PATH:HOST, which resolve refuses
		}
		planned := &hostCopy{direction: api.CopyOut, host: host, guest: guest, writable: args.Writable}
		if err := resolvePair(c, needs, spec, planned); err != nil {
			return copies, err
		}
		copies.out = append(copies.out, runCopy{guestPath: guest, here: planned})
	}
	if len(copies.all()) > 0 {
		needs.Imply(api.FileCopy)
	}
	return copies, nil
}

func resolvePair(c *Call, needs *op.Needs, spec string, planned *hostCopy) error {
	if planned.host == "" || planned.guest == "" {
		return errdefs.New(api.CodeInvalidArgument, "%.200q is not a pair of paths", spec).
			WithHint("Write HOST:GUEST to copy in, such as .:/src, and GUEST:HOST to copy out.")
	}
	return planned.resolve(c, needs)
}

// planCopiesOnFront is planRunCopies on a fleet's host, for paths that are the front's. They
// must not be taken for this host's. They stay in the arguments, which a person may approve.
func planCopiesOnFront(needs *op.Needs, args api.RunCopyArgs) runCopies {
	var copies runCopies
	for i := range args.CopyIn {
		copies.in = append(copies.in, runCopy{index: i})
	}
	for i, spec := range args.CopyOut {
		guest, _, _ := strings.Cut(spec, ":")
		copies.out = append(copies.out, runCopy{guestPath: guest, index: len(args.CopyIn) + i})
	}
	needs.Imply(api.FileCopy)
	if len(copies.in) > 0 {
		needs.Imply(api.FileWrite)
	}
	if len(copies.out) > 0 {
		needs.Imply(api.FileRead)
	}
	return copies
}

func (r runCopies) all() []runCopy { return slices.Concat(r.in, r.out) }

// check looks at the host's side of each copy, before a VM is started for it.
func (r runCopies) check(c *Call) error {
	for _, planned := range r.all() {
		if planned.here == nil {
			continue
		}
		if err := planned.here.check(c); err != nil {
			return err
		}
	}
	return nil
}

func (r runCopy) run(ctx context.Context, c *Call, guest *machine.Guest) (op.CopyOutcome, error) {
	if r.here == nil {
		return c.Front.Copy(ctx, tunnelTo(guest, ""), r.index)
	}
	return r.here.run(ctx, c, guest.Client)
}

// copyIn makes the copies that come before the command.
func (r runCopies) copyIn(ctx context.Context, c *Call, guest *machine.Guest, made *api.RunCopies) error {
	for _, planned := range r.in {
		outcome, err := planned.run(ctx, c, guest)
		if err != nil {
			return guest.Explain(err)
		}
		made.Copies = append(made.Copies, outcome.Result)
	}
	return nil
}

// leftBehind says what the copies out of a run have not got.
type leftBehind int

const (
	nothingLeft leftBehind = iota
	// onlyMissingFiles is what a failed build leaves, which is not worth saving the memory for.
	onlyMissingFiles
	filesLeft
)

// copyOut makes the copies that come after the command, and returns the notices
// of all. A failure is one of them, since the command's output must not be lost:
// it may well say why the file is missing.
func (r runCopies) copyOut(
	ctx context.Context, c *Call, scratch *warm.Scratch, made *api.RunCopies,
) (notices []string, left leftBehind) {
	for _, planned := range r.out {
		outcome, err := planned.run(ctx, c, scratch.Guest)
		if errdefs.Is(err, api.CodeNotFound) {
			left = max(left, onlyMissingFiles)
		} else if err != nil || outcome.LeftInGuest {
			left = filesLeft
		}
		if err != nil {
			made.FailedCopies = append(made.FailedCopies, planned.guestPath)
			notices = append(notices,
				fmt.Sprintf("%s was not copied out: %v.", planned.guestPath, scratch.Explain(err)))
			continue
		}
		made.Copies = append(made.Copies, outcome.Result)
	}
	for i, copied := range made.Copies {
		notices = append(notices, copied.Notices...)
		made.Copies[i].Notices = nil
	}
	return notices, left
}
