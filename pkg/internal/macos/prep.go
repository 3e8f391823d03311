package macos

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const (
	accountTries        = 10
	pollInterval        = 2 * time.Second
	provisioningTimeout = 2 * time.Minute
)

// AwaitProvisioning waits until macOS has finished setting up a provisioned guest.
// SSH may answer before that, and a guest that is shut down then could come back
// to Setup Assistant.
func (g Guest) AwaitProvisioning(ctx context.Context) error {
	deadline := time.Now().Add(provisioningTimeout)
	for time.Now().Before(deadline) {
		_, err := g.root(ctx, "stat", "/private/var/db/.AppleSetupDone")
		if !errors.Is(err, errFailed) {
			return err
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
	return errdefs.New(api.CodeTimeout, "macOS did not finish setting itself up in %s", provisioningTimeout)
}

// InstallAgent puts the agent at hostPath in the guest, or in the place of an
// older one. It runs from the next boot on.
func (g Guest) InstallAgent(ctx context.Context, hostPath string) error {
	files, err := agentFiles(hostPath)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := g.write(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

// EnsureAccount makes the administrator, unless the guest has a user of that
// name. Only an account that a running macOS made can log in by itself.
func (g Guest) EnsureAccount(ctx context.Context, user account.Account) error {
	// Early in a first boot the directory service is not ready, and sysadminctl
	// reports success whatever happened.
	for try := range accountTries + 1 {
		if _, err := g.root(ctx, "id", "-u", user.Name); err == nil {
			_, err = g.root(ctx, "createhomedir", "-c", "-u", user.Name)
			return err
		} else if !errors.Is(err, errFailed) {
			return err
		}
		if err := sleep.For(ctx, min(time.Duration(try), 1)*pollInterval); err != nil {
			return err
		}
		_, err := g.run(ctx, Command{
			Argv:  []string{"sysadminctl", "-addUser", user.Name, "-fullName", user.Name, "-admin", "-password", "-"},
			Stdin: []byte(user.Password),
		})
		if err != nil && (try == accountTries || !errors.Is(err, errFailed)) {
			return err
		}
	}
	return errdefs.New(api.CodeInternal, "sysadminctl did not make the user %s in the guest", user.Name)
}

// StayAwake keeps the guest from sleeping, in which it would not answer.
func (g Guest) StayAwake(ctx context.Context) error {
	_, err := g.root(ctx, "pmset", "-a", "sleep", "0", "disksleep", "0", "displaysleep", "0")
	return err
}

// SetRemoteLogin turns the guest's SSH server on or off, from the next boot on.
func (g Guest) SetRemoteLogin(ctx context.Context, on bool) error {
	verb := "disable"
	if on {
		verb = "enable"
	}
	_, err := g.root(ctx, "launchctl", verb, "system/com.openssh.sshd")
	return err
}
