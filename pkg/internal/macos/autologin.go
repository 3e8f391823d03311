package macos

import (
	"context"
	"maps"
	"path"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hypervisor"
)

const desktopTimeout = 5 * time.Minute

// EnableAutologin has the guest boot to the account's desktop, with no setup
// screens and no screen saver. FinishAutologin follows after a restart.
func (g Guest) EnableAutologin(ctx context.Context, account hypervisor.Account) error {
	release, err := g.root(ctx, "sw_vers", "-productVersion")
	if err != nil {
		return err
	}
	build, err := g.root(ctx, "sw_vers", "-buildVersion")
	if err != nil {
		return err
	}
	if err := g.write(ctx, file{"/private/etc/kcpassword", 0o600, kcpassword(account.Password)}); err != nil {
		return err
	}
	err = g.editPreferences(ctx, "", "/Library/Preferences/com.apple.loginwindow", func(values preferences) {
		values["autoLoginUser"], values["autoLoginUserScreenLocked"] = account.Name, false
		if info, ok := values["AccountInfo"].(preferences); ok {
			delete(info, "FirstLogins")
		}
	})
	if err != nil {
		return err
	}
	// These are not -currentHost, since every clone is another host.
	for domain, values := range map[string]preferences{
		"com.apple.SetupAssistant": setupSeen(release, build),
		"com.apple.loginwindow":    {"MiniBuddyLaunch": false, "TALLogoutSavesState": false},
		"com.apple.screensaver":    {"idleTime": 0, "askForPassword": 0},
	} {
		if err := g.setPreferences(ctx, account.Name, domain, values); err != nil {
			return err
		}
	}
	return g.StayAwake(ctx)
}

// FinishAutologin waits for the desktop, and makes the settings that need one.
func (g Guest) FinishAutologin(ctx context.Context, account hypervisor.Account) error {
	if err := g.awaitDesktop(ctx, account); err != nil {
		return err
	}
	_, err := g.run(ctx, Command{
		User:  account.Name,
		Argv:  []string{"sysadminctl", "-screenLock", "off", "-password", "-"},
		Stdin: []byte(account.Password),
	})
	if err != nil {
		return err
	}
	// From macOS 15 on, a dialog interrupts screen recording once this date has passed.
	approvals := path.Join("/Users", account.Name, "Library/Group Containers/group.com.apple.replayd/ScreenCaptureApprovals")
	return g.setPreferences(ctx, account.Name, approvals, preferences{agentPath: time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC)})
}

// LoggedIn reports whether the account has the screen.
func (g Guest) LoggedIn(ctx context.Context, account hypervisor.Account) (bool, error) {
	owner, err := g.root(ctx, "stat", "-f", "%Su", "/dev/console")
	return owner == account.Name, err
}

func (g Guest) awaitDesktop(ctx context.Context, account hypervisor.Account) error {
	ctx, cancel := context.WithTimeoutCause(ctx, desktopTimeout,
		errdefs.New(errdefs.Timeout, "macOS did not log %s in by itself", account.Name).
			WithHint("Log in once by hand, with `mirage start NAME --gui` and the password in the file that `mirage prep` named. Then repeat this."))
	defer cancel()
	for {
		if there, err := g.LoggedIn(ctx, account); there || err != nil && ctx.Err() == nil {
			return err
		}
		if err := pause(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (g Guest) setPreferences(ctx context.Context, user, domain string, wanted preferences) error {
	return g.editPreferences(ctx, user, domain, func(values preferences) { maps.Copy(values, wanted) })
}

// setupSeen marks the screens that follow a first login as done.
func setupSeen(release, build string) preferences {
	values := preferences{
		"LastSeenCloudProductVersion":       release,
		"LastSeenBuddyBuildVersion":         build,
		"LastPreLoginTasksPerformedVersion": release,
		"LastPreLoginTasksPerformedBuild":   build,
		"MiniBuddyLaunchReason":             0,
	}
	for _, screen := range []string{
		"Accessibility", "ActivationLock", "AppStore", "AppearanceSetup", "ApplePaySetup", "CloudSetup", "LockdownMode", "Privacy",
		"ScreenTime", "SiriSetup", "SyncSetup", "SyncSetup2", "TermsOfAddress", "TouchIDSetup", "TrueTone", "iCloudLoginForStorageServices",
	} {
		values["DidSee"+screen] = true
	}
	return values
}

// kcpassword disguises a password as the login window expects: ended by at
// least one zero, padded to twelve bytes, and XORed with a key that all Macs share.
func kcpassword(password string) []byte {
	const key, block = "\x7d\x89\x52\x23\xd2\xbc\xdd\xea\xa3\xb9\x1f", 12
	disguised := make([]byte, (len(password)/block+1)*block)
	copy(disguised, password)
	for i := range disguised {
		disguised[i] ^= key[i%len(key)]
	}
	return disguised
}
