package ops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/copyout"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// transfer is one copy between the host and a guest.
type transfer struct {
	direction   Direction
	host, guest string
	filter      pathfilter.Filter
	writable    []string
	dryRun      bool
	// name is what the copy is called if it lands in a folder.
	name string
	// oldAgent is set once the guest has been asked.
	oldAgent bool
	// elsewhere, if set, makes the copy on a fleet's front, whose files it is about.
	elsewhere func(context.Context, *machine.Guest) (Copied, error)
}

// plan resolves the host path, and adds what the copy touches to needs.
func (t *transfer) plan(c *call, needs *op.Needs) error {
	if _, err := pathfilter.Compile(t.filter.Exclude...); err != nil {
		return err
	}
	if err := protect.CheckGlobs(t.writable); err != nil {
		return err
	}
	if name, rest, _ := strings.Cut(t.guest, ":"); vm.CheckName(name) == nil && strings.HasPrefix(rest, "/") {
		return errdefs.New(api.CodeInvalidArgument, "%.200q names a VM, where only a path in the guest is needed", t.guest).
			WithHint("Leave out %q. If it is a part of the path, put ./ before it.", name+":")
	}
	written := t.host
	if err := c.ResolvePath(&t.host); err != nil {
		return err
	}
	if t.direction == CopyIn {
		if t.dryRun || len(t.writable) > 0 {
			return errdefs.New(api.CodeInvalidArgument, "dry_run and writable are for a copy out").WithHint("Leave them out.")
		}
		t.name = archive.NameOf(written)
		needs.Reads = append(needs.Reads, t.host)
		needs.Implies = append(needs.Implies, "file_write")
		return nil
	}

	needs.Writes = append(needs.Writes, t.host)
	needs.Implies = append(needs.Implies, "file_read")
	if len(t.writable) > 0 && !t.dryRun {
		needs.Risks = append(needs.Risks, op.WritableRisk("a copy from the guest", t.host, t.writable))
	}
	t.name = archive.NameOf(t.guest)
	if path.Clean(t.guest) == "~" && t.name != "" {
		t.name = "home" // a folder called ~ is dangerous to delete
	}
	if strings.HasSuffix(written, "/") || strings.HasSuffix(written, "/.") {
		t.host += "/"
	}
	return nil
}

// check looks at the host's side before a VM is started or woken for the copy.
func (t transfer) check(c *call) error {
	if t.elsewhere != nil {
		return nil
	}
	if err := fileserver.CheckOutside(t.host, c.Host.Home.Private()); err != nil {
		return err
	}
	if t.direction == CopyOut {
		return copyout.CheckTarget(t.target(c), t.writable)
	}
	if _, err := os.Stat(t.host); err != nil {
		return errdefs.New(errdefs.From(err).Code, "cannot copy %s from the host: %w", t.host, errors.Unwrap(err))
	}
	return nil
}

func (t transfer) target(c *call) archive.Target {
	return archive.Target{Path: t.host, Name: t.name, Fence: c.Host.Home.Private()}
}

// checkSteady repeats a check of the gate. A run's command, or the wait for a slow
// guest, may have come between the two.
func (t transfer) checkSteady(c *call) error {
	if c.Client.Profile == "" {
		return nil
	}
	return policy.CheckSteady(c.Host.Home, filepath.Clean(t.host))
}

func (t transfer) run(ctx context.Context, c *call, guest *machine.Guest) (Copied, error) {
	if t.elsewhere != nil {
		return t.elsewhere(ctx, guest)
	}
	var err error
	if t.oldAgent, err = guest.CopiesPlainly(ctx); err != nil {
		return Copied{}, err
	}
	run := t.copyIn
	if t.direction == CopyOut {
		run = t.copyOut
	}
	copied, err := run(ctx, c, guest)
	copied.Notices = slices.Concat(copied.skippedNotices(), copied.changedNotices(), copied.Notices)
	if t.oldAgent {
		copied.Notices = append(copied.Notices, oldAgentNotice)
	}
	return copied, err
}

func (t transfer) copyIn(ctx context.Context, c *call, guest *machine.Guest) (copied Copied, err error) {
	if err := t.checkSteady(c); err != nil {
		return copied, err
	}
	var credentials archive.Report
	source := archive.Source{Path: t.host, Filter: t.filter, Fence: c.Host.Home.Private(), PlainTar: t.oldAgent}
	if info, err := os.Stat(t.host); err == nil && info.IsDir() {
		if source.Screen, err = screenCopy(c, t.host, &credentials); err != nil {
			return copied, err
		}
		if copied.Notices, err = withholdFromCopy(c, &source); err != nil {
			return copied, err
		}
	}
	copied.Source = t.host
	copied.Target, copied.Report, err = guest.CopyIn(ctx, source, wire.Unpack{Path: t.guest, Name: t.name})
	copied.AddSkipped(credentials)
	if credentials.SkippedCount > 0 {
		copied.Notices = append(copied.Notices, "An agent's copy leaves credentials out. "+askByName)
	}
	return copied, err
}

// copyOut lets all of the copy arrive before any of it lands, so that it is judged whole.
func (t transfer) copyOut(ctx context.Context, c *call, guest *machine.Guest) (Copied, error) {
	if t.oldAgent && t.filter.Gitignore {
		return Copied{}, oldAgentCannot("apply --gitignore (gitignore) as Git does")
	}
	stage, err := c.Host.Home.Stage()
	if err != nil {
		return Copied{}, err
	}
	defer stage.Discard()
	request := wire.Pack{Path: t.guest, Filter: t.filter, Pieces: true}
	staged, received, err := guest.CopyOut(ctx, request, archive.Target{Path: stage.Path("copy")})
	if err != nil {
		return Copied{}, err
	}
	if t.oldAgent && len(t.filter.Exclude) > 0 {
		if err := checkNoGitFolder(staged); err != nil {
			return Copied{}, err
		}
	}
	if err := t.checkSteady(c); err != nil {
		return Copied{}, err
	}
	withheld, err := withholdFromHost(c, staged.Path, t.target(c))
	if err != nil {
		return Copied{}, err
	}
	outcome, err := copyout.Land(ctx, staged, copyout.Options{
		Home: c.Host.Home, Target: t.target(c), Writable: t.writable, DryRun: t.dryRun,
		BeforeGitFolder: func(path string) error { return ledger(c).NoteWritable(path, nil) },
	})
	if err != nil && outcome.Trash.ID != "" {
		err = fmt.Errorf("%w; `mirage recover %s` brings back the files that were replaced by then", err, outcome.Trash.ID)
	}
	outcome.AddSkipped(received)
	outcome.AddSkipped(withheld)
	copied := t.describe(outcome)
	copied.leftInGuest = copied.leftInGuest || withheld.SkippedCount > 0
	return copied, err
}

func (t transfer) describe(outcome copyout.Outcome) Copied {
	copied := Copied{
		Source: t.guest, Target: outcome.Landing, Report: outcome.Report, DryRun: t.dryRun,
		Replaced:      outcome.Replaced[:min(len(outcome.Replaced), archive.MaxSkipped)],
		ReplacedCount: len(outcome.Replaced),
		TrashID:       outcome.Trash.ID,
		leftInGuest:   len(outcome.Protected)+len(outcome.Diverged) > 0,
	}
	if copied.TrashID != "" {
		copied.Notices = append(copied.Notices, fmt.Sprintf("Replaced %s. `mirage recover %s` (vm_recover) brings back what was there.",
			quoteBelow(outcome.Trash.Name, outcome.Replaced), copied.TrashID))
	}
	if globs := globsFor(outcome.Protected); len(globs) > 0 {
		copied.Notices = append(copied.Notices, "To copy what is protected too, add "+protect.Flags(globs...)+".")
	}
	for _, name := range outcome.Diverged[:min(len(outcome.Diverged), maxQuotedRules)] {
		copied.Notices = append(copied.Notices, fmt.Sprintf(
			"The guest's %q has other commits. To get them, copy it out to the new folder %[2]s, run `git fetch %[2]s BRANCH`, and delete that folder.",
			path.Join(t.guest, name), "./guest-"+vm.NewID()[:4]+".git"))
	}
	return copied
}

// globsFor returns the globs that lift the first few refusals.
func globsFor(refusals []protect.Refusal) (globs []string) {
	for _, refusal := range refusals {
		if glob := refusal.Glob; len(globs) < maxQuotedRules && !slices.Contains(globs, glob) {
			globs = append(globs, glob)
		}
	}
	return globs
}
