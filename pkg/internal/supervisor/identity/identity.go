// Package identity gives the copy of a guest its own SSH host keys and boot id.
//
// It runs on the host and uses the agent's ordinary file and exec calls. So it also
// serves a saved memory that holds an old agent, and RSA keys are made at the host's
// speed when the guest is emulated.
package identity

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/bounded"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const scriptTimeout = 30 * time.Second

// Copy is a guest that starts for the first time from the disk or memory of another.
type Copy struct {
	Guest *agentclient.Client
	// Secret returns 32 bytes that only this VM gets, the same whenever it asks with
	// the same label. That makes Renew safe to repeat after a crash or a revert.
	Secret func(ctx context.Context, label string) ([]byte, error)
	// Mounts are the guest paths of host folders, whose files are left alone.
	Mounts []string
	// Forked says that it is a Linux guest that carries on from its source's memory.
	Forked bool
	// OwnInit says that an init system, and not the agent, is its first process.
	OwnInit bool
}

// Renew does all that the guest allows, and returns a notice for the rest. It fails only
// when the guest could not be reached, and should then be called again.
func (c Copy) Renew(ctx context.Context) (notices []string, err error) {
	var group errgroup.Group
	var keyErr, idErr error
	group.Go(func() error {
		notices, keyErr = c.renewHostKeys(ctx)
		return ifCutOff(ctx, keyErr)
	})
	group.Go(func() error {
		idErr = c.renewBootID(ctx)
		return ifCutOff(ctx, idErr)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if keyErr != nil {
		notices = append(notices, fmt.Sprintf(
			"The guest may still use its source's SSH host keys: %v. "+
				"Delete them, run `ssh-keygen -A` and restart sshd.", keyErr))
	}
	if idErr != nil {
		notices = append(notices, fmt.Sprintf("Until the guest restarts, %v.", idErr))
	}
	return notices, nil
}

// HasHostKeys reports whether Renew would find any key to replace in a guest.
func HasHostKeys(ctx context.Context, guest *agentclient.Client) (bool, error) {
	found, err := Copy{Guest: guest}.findKeys(ctx)
	return len(found.keys) > 0, err
}

// ifCutOff returns err if it means that the call was cut off, and otherwise nil.
func ifCutOff(ctx context.Context, err error) error {
	if errors.Is(err, wire.ErrBroken) || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	return nil
}

// runScript runs a shell script as root, whatever the image's defaults are.
func (c Copy) runScript(ctx context.Context, script string, args ...string) error {
	stderr := bounded.Buffer{Limit: 64 << 10}
	exit, err := c.Guest.Exec(ctx, wire.Exec{
		Argv:    append([]string{"sh", "-c", script, "mirage"}, args...),
		Env:     []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		Dir:     "/",
		User:    "0",
		Timeout: scriptTimeout,
	}, agentclient.Stdio{Stderr: &stderr})
	if err != nil || exit.Code == 0 {
		return err
	}
	output := wire.Printable(strings.TrimSpace(exit.Reason + " " + stderr.Text()))
	return fmt.Errorf("a script ended with status %d (%s)", exit.Code, output)
}
