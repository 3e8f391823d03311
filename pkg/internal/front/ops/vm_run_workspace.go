package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// runWorkspace is the warm.Preparation that gives the VM of a run its workspace.
type runWorkspace struct {
	c       *Call
	request *workspaceRequest
	// ofTemplate is the survey against a template's base, once Suits has accepted that.
	ofTemplate surveyed
}

func (r *runWorkspace) close() {
	if r.ofTemplate.Workspace != nil {
		r.ofTemplate.Close()
	}
}

// Key covers all that decides which of the host's files a guest may have.
func (r *runWorkspace) Key() string {
	hidden, _ := hiddenIn(r.c, r.request.host) // Prepare meets the same error.
	return store.DigestName([][]string{
		{r.request.host, r.request.guest},
		r.request.exclude,
		hidden,
		r.c.Settings.CredentialFiles,
	})
}

func (r *runWorkspace) Suits(ctx context.Context, template machine.Base) bool {
	bundle := template.Bundle
	if bundle.Workspace == nil {
		return false
	}
	r.close()
	var err error
	r.ofTemplate, err = surveyFor(ctx, r.c, *bundle.Workspace, template.Dir, bundle.Config)
	return err == nil && r.ofTemplate.IsNearBase(ctx, r.ofTemplate.survey)
}

func (r *runWorkspace) Prepare(ctx context.Context, guest *machine.Guest) (notices []string, isLarge bool, err error) {
	const manyFiles = 1000
	s, inherited := r.ofTemplate, guest.VM.Workspace
	if s.Workspace != nil && inherited != nil && inherited.Base == s.Record.Base {
		notices, err = s.Fill(ctx, guest.Client, guest.VM, s.survey)
		return notices, false, err
	}
	notices, files, err := r.request.fillNew(ctx, r.c, guest)
	return notices, files >= manyFiles, err
}

// cancelledKeepTimeout is how long a run that was cancelled may go on to keep its changes.
const cancelledKeepTimeout = 8 * time.Second

// salvageChanges keeps the changes of a command that was cut short by cause, and returns that
// error with what became of them.
func salvageChanges(ctx context.Context, c *Call, scratch *warm.Scratch, cause error) error {
	if scratch.VM.Workspace == nil {
		return cause
	}
	kept, notices := keepChanges(ctx, c, scratch)
	if kept == nil {
		return errdefs.From(cause).WithHint("The workspace's changes went with the VM. " +
			"For a command that ends its machine, use a VM of `mirage create` (vm_create).")
	}
	if len(notices) == 0 {
		return cause
	}
	return errdefs.From(cause).WithHint("%s", notices[0])
}

// keepChanges stores what the command has changed, since its VM is about to go. A failure is
// only a notice, because the command's output must not be lost.
func keepChanges(ctx context.Context, c *Call, scratch *warm.Scratch) (_ *api.RunChanges, notices []string) {
	if ctx.Err() != nil {
		var cancel func()
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), cancelledKeepTimeout)
		defer cancel()
	}
	kept, err := storeChanges(ctx, c, scratch.Guest)
	if err != nil {
		return nil, []string{fmt.Sprintf("The workspace's changes were not kept: %v.", scratch.Explain(err))}
	}
	if kept.Files > 0 {
		notices = append(notices, fmt.Sprintf("The command changed %d of the workspace's files. Read them with "+
			"`mirage diff %[2]s` (vm_diff), and bring them home with `mirage apply %[2]s` (vm_apply).",
			kept.Files, kept.ID))
	}
	return kept, notices
}

func storeChanges(ctx context.Context, c *Call, guest *machine.Guest) (*api.RunChanges, error) {
	// A sync or an apply may have moved the base while the command ran.
	v := guest.VM
	if err := v.Reload(); err != nil {
		return nil, err
	}
	if v.Workspace == nil {
		return nil, errNoWorkspace(v.Name)
	}
	opened, err := openWorkspace(c, *v.Workspace, v.Dir, v.Config)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	changes, err := opened.GuestChanges(ctx, guest.Client, nil)
	if err != nil {
		return nil, err
	}
	item, err := opened.Keep(changes, v)
	return &api.RunChanges{ID: item.ID, Files: changes.Len()}, err
}
