package macos

import (
	"context"
	"errors"
	"maps"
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
	release, err := g.root(ctx, "sw_vers", "-productVersion")
	if err != nil {
		return err
	}
	build, err := g.root(ctx, "sw_vers", "-buildVersion")
	if err != nil {
		return err
	}
	if err := g.write(ctx, file{"/private/etc/kcpassword", 0o600, kcpassword(user.Password)}); err != nil {
		return err
	}
	err = g.editPreferences(ctx, domain{name: "/Library/Preferences/com.apple.loginwindow"}, func(values preferences) {
		values["autoLoginUser"], values["autoLoginUserScreenLocked"] = user.Name, false
		if info, ok := values["AccountInfo"].(preferences); ok {
			delete(info, "FirstLogins")
		}
	})
	if err != nil {
		return err
	}
	for domain, values := range map[domain]preferences{
		{user: user.Name, name: "com.apple.SetupAssistant"}: setupSeen(release, build),
		{user: user.Name, name: "com.apple.loginwindow"}:    {"MiniBuddyLaunch": false, "TALLogoutSavesState": false},
		// The screen saver reads the preferences of this host. The user's plain ones
		// are for a copy that gets another machine identifier.
		{user: user.Name, name: "com.apple.screensaver", currentHost: true}: {"idleTime": 0},
		{user: user.Name, name: "com.apple.screensaver"}:                    {"idleTime": 0, "askForPassword": 0},
		// Software Update asks at the first login unless it has an answer.
		{name: "/Library/Preferences/com.apple.SoftwareUpdate"}: {"AutomaticDownload": false},
	} {
		if err := g.setPreferences(ctx, domain, values); err != nil {
			return err
		}
	}
	// This answers the question about analytics. Some releases protect the file, and
	// the screen is marked as seen anyway, so a refusal is no reason to stop.
	analytics := domain{name: "/Library/Application Support/CrashReporter/DiagnosticMessagesHistory"}
	err = g.setPreferences(ctx, analytics, preferences{"AutoSubmit": false})
	if err != nil && !errors.Is(err, errFailed) {
		return err
	}
	return g.StayAwake(ctx)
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
	approvals := path.Join("/Users", user.Name, "Library/Group Containers/group.com.apple.replayd/ScreenCaptureApprovals")
	never := time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC)
	return g.setPreferences(ctx, domain{user: user.Name, name: approvals}, preferences{agentPath: never})
}

// LoggedIn reports whether the account has the screen.
func (g Guest) LoggedIn(ctx context.Context, user account.Account) (bool, error) {
	owner, err := g.root(ctx, "stat", "-f", "%Su", "/dev/console")
	return owner == user.Name, err
}

func (g Guest) awaitDesktop(ctx context.Context, user account.Account) error {
	ctx, cancel := context.WithTimeoutCause(ctx, desktopTimeout,
		errdefs.New(api.CodeTimeout, "macOS did not log %s in by itself", user.Name).
			WithHint("Log in once by hand, with `mirage start NAME --gui` and the password in the file that `mirage prep` named. Then repeat this."))
	defer cancel()
	for {
		if there, err := g.LoggedIn(ctx, user); there || err != nil && ctx.Err() == nil {
			return err
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (g Guest) setPreferences(ctx context.Context, domain domain, wanted preferences) error {
	return g.editPreferences(ctx, domain, func(values preferences) { maps.Copy(values, wanted) })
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
	for _, screen := range []string{
		"Accessibility", "ActivationLock", "AppStore", "AppearanceSetup", "ApplePaySetup", "CloudSetup", "LockdownMode", "Privacy",
		"ScreenTime", "SetupSequence", "SiriSetup", "SyncSetup", "SyncSetup2",
		"TermsOfAddress", "TouchIDSetup", "TrueTone", "iCloudLoginForStorageServices",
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
