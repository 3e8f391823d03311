package macos

import (
	"context"
	"path"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const desktopTimeout = 5 * time.Minute

// EnableAutologin has the guest boot to the account's desktop, with no setup
// screens and no screen saver. FinishAutologin follows after a restart.
func (g Guest) EnableAutologin(ctx context.Context, user account.Account) error {
	release, err := g.runAsRoot(ctx, "sw_vers", "-productVersion")
	if err != nil {
		return err
	}
	build, err := g.runAsRoot(ctx, "sw_vers", "-buildVersion")
	if err != nil {
		return err
	}
	if err := g.setAutologinUser(ctx, user); err != nil {
		return err
	}
	for _, setting := range quietDesktop(user.Name, release, build) {
		if err := g.setPreferences(ctx, setting.domain, setting.values); err != nil {
			return err
		}
	}
	// This answers the question about analytics. Some releases protect the file, and
	// the screen is marked as seen anyway, so a refusal is no reason to stop.
	analytics := domain{name: "/Library/Application Support/CrashReporter/DiagnosticMessagesHistory"}
	err = g.setPreferences(ctx, analytics, preferences{"AutoSubmit": false})
	if err != nil && !CommandFailed(err) {
		return err
	}
	return g.StayAwake(ctx)
}

// setAutologinUser gives the login window the account's name and password.
func (g Guest) setAutologinUser(ctx context.Context, user account.Account) error {
	password := file{path: "/private/etc/kcpassword", mode: 0o600, content: kcpassword(user.Password)}
	if err := g.write(ctx, password); err != nil {
		return err
	}
	loginWindow := domain{name: "/Library/Preferences/com.apple.loginwindow"}
	return g.editPreferences(ctx, loginWindow, func(values preferences) {
		values["autoLoginUser"] = user.Name
		values["autoLoginUserScreenLocked"] = false
		if info, ok := values["AccountInfo"].(preferences); ok {
			delete(info, "FirstLogins")
		}
	})
}

// domainValues is preferences to set in one domain.
type domainValues struct {
	domain domain
	values preferences
}

// quietDesktop returns the preferences that keep dialogs and the screen saver off a desktop.
func quietDesktop(user, release, build string) []domainValues {
	return []domainValues{
		{
			domain: domain{user: user, name: "com.apple.SetupAssistant"},
			values: setupSeen(release, build),
		},
		{
			domain: domain{user: user, name: "com.apple.loginwindow"},
			values: preferences{"MiniBuddyLaunch": false, "TALLogoutSavesState": false},
		},
		{
			// The screen saver reads the preferences of the current host.
			domain: domain{user: user, name: "com.apple.screensaver", currentHost: true},
			values: preferences{"idleTime": 0},
		},
		{
			// The user's plain ones are for a copy that gets another machine identifier.
			domain: domain{user: user, name: "com.apple.screensaver"},
			values: preferences{"idleTime": 0, "askForPassword": 0},
		},
		{
			// Software Update asks at the first login unless it has an answer.
			domain: domain{name: "/Library/Preferences/com.apple.SoftwareUpdate"},
			values: preferences{"AutomaticDownload": false},
		},
	}
}

// FinishAutologin waits for the desktop, and makes the settings that need one.
func (g Guest) FinishAutologin(ctx context.Context, user account.Account) error {
	if err := g.awaitDesktop(ctx, user); err != nil {
		return err
	}
	_, err := g.run(ctx, Command{
		User:  user.Name,
		Argv:  []string{"sysadminctl", "-screenLock", "off", "-password", "-"},
		Stdin: []byte(user.Password),
	})
	if err != nil {
		return err
	}
	// Without this grant the desktop still works, and osascript asks for consent.
	if err := g.grantAppleEvents(ctx); err != nil {
		zap.L().Warn("the agent was not granted Apple events", zap.Error(err))
	}
	// From macOS 15 on, a dialog interrupts screen recording once this date has passed.
	const approvalsFile = "Library/Group Containers/group.com.apple.replayd/ScreenCaptureApprovals"
	approvals := domain{user: user.Name, name: path.Join("/Users", user.Name, approvalsFile)}
	never := time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC)
	return g.setPreferences(ctx, approvals, preferences{agentPath: never})
}

// LoggedIn reports whether the account has the screen.
func (g Guest) LoggedIn(ctx context.Context, user account.Account) (bool, error) {
	owner, err := g.runAsRoot(ctx, "stat", "-f", "%Su", "/dev/console")
	return owner == user.Name, err
}

func (g Guest) awaitDesktop(ctx context.Context, user account.Account) error {
	timedOut := errdefs.New(api.CodeTimeout, "macOS did not log %s in by itself", user.Name).
		WithHint("Log in once by hand, with `mirage start NAME --gui` (vm_start) " +
			"and the password in the file that `mirage prep` (vm_prep) named. Then repeat this.")
	ctx, cancel := context.WithTimeoutCause(ctx, desktopTimeout, timedOut)
	defer cancel()
	for {
		loggedIn, err := g.LoggedIn(ctx, user)
		if loggedIn {
			return nil
		}
		// If ctx has ended, the sleep returns its cause, which says more than err.
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// setupSeen marks the screens that follow a first login as done.
func setupSeen(release, build string) preferences {
	values := preferences{
		"LastSeenCloudProductVersion":             release,
		"LastSeenAgeRangeSelectionProductVersion": release,
		"LastSeenDiagnosticsProductVersion":       release,
		"LastSeenBuddyBuildVersion":               build,
		"LastPreLoginTasksPerformedVersion":       release,
		"LastPreLoginTasksPerformedBuild":         build,
		"MiniBuddyLaunchReason":                   0,
		"MiniBuddyShouldLaunchToResumeSetup":      false,
		"SkipExpressSettingsUpdating":             true,
		"SkipFirstLoginOptimization":              true,
	}
	screens := []string{
		"Accessibility", "ActivationLock", "AppStore", "AppearanceSetup", "ApplePaySetup",
		"CloudSetup", "LockdownMode", "Privacy", "ScreenTime", "SetupSequence", "SiriSetup",
		"SyncSetup", "SyncSetup2", "TermsOfAddress", "TouchIDSetup", "TrueTone",
		"iCloudLoginForStorageServices",
	}
	for _, screen := range screens {
		values["DidSee"+screen] = true
	}
	return values
}

// kcpassword disguises a password as the login window expects: ended by at
// least one zero, padded to a multiple of twelve bytes, and XORed with a key that all Macs share.
func kcpassword(password string) []byte {
	const (
		key   = "\x7d\x89\x52\x23\xd2\xbc\xdd\xea\xa3\xb9\x1f"
		block = 12
	)
	disguised := make([]byte, (len(password)/block+1)*block)
	copy(disguised, password)
	for i := range disguised {
		disguised[i] ^= key[i%len(key)]
	}
	return disguised
}
