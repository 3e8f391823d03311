package ops

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/access/hostpath"
	"github.com/mirage/mirage/pkg/internal/front/copyout"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// hostCopy is one copy between the host and a guest.
type hostCopy struct {
	direction   api.Direction
	host, guest string
	filter      pathfilter.Filter
	writable    []string
	dryRun      bool
	// name is what the copy is called if it lands in a folder.
	name string
}

// resolve makes the host path canonical, and adds what the copy touches to needs.
func (h *hostCopy) resolve(c *Call, needs *op.Needs) error {
	if _, err := pathfilter.Compile(h.filter.Exclude...); err != nil {
		return err
	}
	if err := protect.CheckGlobs(h.writable); err != nil {
		return err
	}
	if err := checkGuestPath(h.guest); err != nil {
		return err
	}
	written := h.host
	if err := c.resolvePath(&h.host); err != nil {
		return err
	}

	if h.direction == api.CopyIn {
		if h.dryRun || len(h.writable) > 0 {
			return errdefs.New(api.CodeInvalidArgument, "dry_run and writable are for a copy out").
				WithHint("Leave them out.")
		}
		h.name = archive.NameOf(written)
		needs.Reads = append(needs.Reads, h.host)
		needs.Imply(api.FileWrite)
		return nil
	}

	needs.Writes = append(needs.Writes, h.host)
	needs.Imply(api.FileRead)
	if len(h.writable) > 0 && !h.dryRun {
		needs.AddRisks(op.WritableRisk("a copy from the guest", h.host, h.writable))
	}
	h.name = guestNameOf(h.guest)
	// A final slash says that the target is a folder.
	if strings.HasSuffix(written, "/") || strings.HasSuffix(written, "/.") {
		h.host += "/"
	}
	return nil
}

// checkGuestPath refuses NAME:PATH, which would make a folder with a colon in its name.
func checkGuestPath(path string) error {
	vmName, rest, _ := strings.Cut(path, ":")
	if vm.CheckName(vmName) == nil && strings.HasPrefix(rest, "/") {
		const format = "%.200q names a VM, where only a path in the guest is needed"
		return errdefs.New(api.CodeInvalidArgument, format, path).
			WithHint("Leave out %q. If it is a part of the path, put ./ before it.", vmName+":")
	}
	return nil
}

// check looks at the host's side before a VM is started or woken for the copy.
func (h *hostCopy) check(c *Call) error {
	if err := fileserver.CheckOutside(h.host, c.Home.PrivateDirs()); err != nil {
		return err
	}
	if h.direction == api.CopyOut {
		return copyout.CheckTarget(h.target(c), h.writable)
	}
	if _, err := os.Stat(h.host); err != nil {
		code := errdefs.From(err).Code
		return errdefs.New(code, "cannot copy %s from the host: %w", h.host, errors.Unwrap(err))
	}
	return nil
}

func (h *hostCopy) target(c *Call) archive.Target {
	return archive.Target{Path: h.host, Name: h.name, OffLimits: c.Home.PrivateDirs()}
}

// checkSteady repeats the gate's check that no link can appear in a host path. A run's
// command, or the wait for a slow guest, may have come between the two.
func checkSteady(c *Call, path string) error {
	if c.Client.IsPerson() {
		return nil
	}
	return hostpath.CheckSteady(c.Home, filepath.Clean(path))
}

func (h *hostCopy) run(ctx context.Context, c *Call, agent *agentclient.Client) (op.CopyOutcome, error) {
	isOldAgent, err := agent.CopiesOnlyPlainTar(ctx)
	if err != nil {
		return op.CopyOutcome{}, err
	}
	move := h.copyIn
	if h.direction == api.CopyOut {
		move = h.copyOut
	}
	outcome, err := move(ctx, c, agent, isOldAgent)
	if err != nil {
		return op.CopyOutcome{}, err
	}
	if isOldAgent {
		outcome.Result.Notices = append(outcome.Result.Notices, oldAgentNotice)
	}
	return outcome, nil
}

func (h *hostCopy) copyIn(
	ctx context.Context, c *Call, agent *agentclient.Client, isOldAgent bool,
) (op.CopyOutcome, error) {
	if err := checkSteady(c, h.host); err != nil {
		return op.CopyOutcome{}, err
	}
	source := archive.Source{
		Path:      h.host,
		Filter:    h.filter,
		OffLimits: c.Home.PrivateDirs(),
		PlainTar:  isOldAgent,
	}
	var credentials archive.Report
	var notices []string
	if info, err := os.Stat(h.host); err == nil && info.IsDir() {
		source.Screen, err = screenCopy(c, h.host, &credentials)
		if err != nil {
			return op.CopyOutcome{}, err
		}
		notices, err = withholdFromCopy(c, &source)
		if err != nil {
			return op.CopyOutcome{}, err
		}
	}

	target, report, err := agent.CopyIn(ctx, source, wire.Unpack{Path: h.guest, Name: h.name})
	if err != nil {
		return op.CopyOutcome{}, err
	}
	report.AddSkipped(credentials)
	if credentials.SkippedCount > 0 {
		notices = append(notices, "An agent's copy leaves credentials out. "+askByName)
	}
	result := newCopyResult(h.host, target, report)
	result.Notices = append(result.Notices, notices...)
	return op.CopyOutcome{Result: result}, nil
}

// copyOut lets all of the copy arrive before any of it lands, so that it is judged whole.
func (h *hostCopy) copyOut(
	ctx context.Context, c *Call, agent *agentclient.Client, isOldAgent bool,
) (op.CopyOutcome, error) {
	var none op.CopyOutcome
	if isOldAgent && h.filter.Gitignore {
		return none, oldAgentCannot("apply ignore files as Git does")
	}
	stage, err := c.Home.Stage()
	if err != nil {
		return none, err
	}
	defer stage.Discard()
	source, err := findGuestSource(ctx, agent, h.guest, h.filter)
	if err != nil {
		return none, err
	}
	staged, received, err := source.stage(ctx, archive.Target{Path: stage.Path("copy")})
	if err != nil {
		return none, err
	}
	if isOldAgent && len(h.filter.Exclude) > 0 {
		if err := checkNoGitFolder(staged); err != nil {
			return none, err
		}
	}

	if err := checkSteady(c, h.host); err != nil {
		return none, err
	}
	target := h.target(c)
	target.Name = source.name()
	withheld, err := withholdFromHost(c, staged.Path, target)
	if err != nil {
		return none, err
	}
	landed, err := h.land(ctx, c, staged, target)
	if err != nil {
		return none, err
	}
	landed.AddSkipped(received)
	landed.AddSkipped(withheld)
	return op.CopyOutcome{
		Result:      h.describeLanding(landed),
		LeftInGuest: len(landed.Protected)+len(landed.Diverged)+withheld.SkippedCount > 0,
	}, nil
}

func (h *hostCopy) land(
	ctx context.Context, c *Call, staged archive.Staged, target archive.Target,
) (copyout.Outcome, error) {
	landed, err := copyout.Land(ctx, staged, copyout.Options{
		Home:            c.Home,
		Target:          target,
		Writable:        h.writable,
		DryRun:          h.dryRun,
		BeforeGitFolder: func(path string) error { return ledger(c).NoteWritable(path, nil) },
	})
	if err != nil && landed.Trash.ID != "" {
		const format = "%s `mirage recover %s` (vm_recover) brings back the files that were replaced by then."
		cause := errdefs.From(err)
		return landed, cause.WithHint(format, cause.Hint, landed.Trash.ID)
	}
	return landed, err
}
