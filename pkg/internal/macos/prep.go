package macos

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const (
	accountRetries      = 10
	pollInterval        = 2 * time.Second
	provisioningTimeout = 2 * time.Minute
)

// AwaitProvisioning waits until macOS has finished setting up a provisioned guest.
// SSH may answer before that, and a guest that is shut down then could come back
// to Setup Assistant.
func (g Guest) AwaitProvisioning(ctx context.Context) error {
	deadline := time.Now().Add(provisioningTimeout)
	for time.Now().Before(deadline) {
		_, err := g.runAsRoot(ctx, "stat", "/private/var/db/.AppleSetupDone")
		if !CommandFailed(err) {
			return err
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
	return errdefs.New(api.CodeTimeout,
		"macOS did not finish setting itself up in %s", provisioningTimeout)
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
	// Early in a first boot the directory service is not ready, and sysadminctl reports
	// success whatever happened. So each try is checked by looking the user up.
	for try := range accountRetries + 1 {
		_, err := g.runAsRoot(ctx, "id", "-u", user.Name)
		if err == nil {
			_, err = g.runAsRoot(ctx, "createhomedir", "-c", "-u", user.Name)
			return err
		}
		if !CommandFailed(err) {
			return err
		}
		if try > 0 {
			if err := sleep.For(ctx, pollInterval); err != nil {
				return err
			}
		}
		err = g.addAdministrator(ctx, user)
		mayRetry := CommandFailed(err) && try < accountRetries
		if err != nil && !mayRetry {
			return err
		}
	}
	return errdefs.New(api.CodeInternal, "sysadminctl did not make the user %s in the guest", user.Name)
}

func (g Guest) addAdministrator(ctx context.Context, user account.Account) error {
	_, err := g.run(ctx, Command{
		Argv: []string{
			"sysadminctl", "-addUser", user.Name, "-fullName", user.Name, "-admin", "-password", "-",
		},
		Stdin: []byte(user.Password),
	})
	return err
}

// StayAwake keeps the guest from sleeping, in which it would not answer.
func (g Guest) StayAwake(ctx context.Context) error {
	_, err := g.runAsRoot(ctx, "pmset", "-a", "sleep", "0", "disksleep", "0", "displaysleep", "0")
	return err
}

// PowerOff begins a shutdown. The connection may end before the command does,
// so only the end of the VM says that it worked.
func (g Guest) PowerOff(ctx context.Context) error {
	if _, err := g.runAsRoot(ctx, "sync"); err != nil {
		return err
	}
	if _, err := g.runAsRoot(ctx, "shutdown", "-h", "now"); CommandFailed(err) {
		return err
	}
	return nil
}

// SetRemoteLogin turns the guest's SSH server on or off, from the next boot on.
func (g Guest) SetRemoteLogin(ctx context.Context, on bool) error {
	verb := "disable"
	if on {
		verb = "enable"
	}
	_, err := g.runAsRoot(ctx, "launchctl", verb, "system/com.openssh.sshd")
	return err
}
