package plan

import (
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// The codes of VZErrorDomain that have an explanation.
const (
	codeInternal         = 1
	codeConfiguration    = 2
	codeState            = 3
	codeTransition       = 4
	codeDiskImage        = 5
	codeGuestLimit       = 6
	codeNetwork          = 7
	codeDiskFull         = 8
	codeCancelled        = 9
	codeNotSupported     = 10
	codeSave             = 11
	codeRestore          = 12
	codeCatalogLoad      = 10001
	codeCatalogInvalid   = 10002
	codeCatalogEmpty     = 10003
	codeImageLoad        = 10004
	codeImageInvalid     = 10005
	codeHostUpdateNeeded = 10006
	codeAccountFirst     = 40001
	codeAccountLast      = 40003
)

const systemLogHint = "The cause is in the system log: " +
	"`log show --last 5m --predicate 'process CONTAINS \"Virtualization\"'`."

// Failure is an error of the framework.
type Failure struct {
	// Code belongs to VZErrorDomain, and is 0 for any other domain.
	Code int
	// Description is one sentence. Details is a dump of the underlying errors.
	Description, Details string
}

// Circumstances is what the host looked like just after a Failure.
type Circumstances struct {
	ScreenLocked bool
	// KeychainLocked is set only after a start that needed the keychain. Over SSH
	// it is nearly always locked, whatever else went wrong.
	KeychainLocked bool
	// MacGuests names the macOS guests that Mirage runs for this user.
	MacGuests []string
}

func (f Failure) mentions(phrase string) bool {
	return strings.Contains(strings.ToLower(f.Description+" "+f.Details), phrase)
}

// Busy reports whether a file is still locked by a machine that has just
// stopped, which passes within seconds.
func (f Failure) Busy() bool {
	return f.Code != codeGuestLimit && (f.mentions("temporarily unavailable") || f.mentions("failed to lock"))
}

// Explain turns the failure into an error with a cause and a next step.
func (f Failure) Explain(now Circumstances) error {
	description := strings.TrimSuffix(f.Description, ".")
	screenLocked := now.ScreenLocked || f.mentions("permission denied")
	switch {
	case f.mentions("com.apple.vm.networking"):
		return errdefs.New(api.CodeUnsupported,
			"a bridged network needs the entitlement com.apple.vm.networking, which only Apple grants").
			WithHint("Use --net open (net) and `mirage forward` (vm_forward), " +
				"or sign mirage-supervisor with a profile that has it.")
	case f.mentions("com.apple.security.virtualization"):
		return errdefs.New(api.CodeDenied, "mirage-supervisor is not signed for virtualization").
			WithHint("Run `make build` again, " +
				"or `codesign --force --sign - --entitlements entitlements.plist` on it.")
	case f.mentions("virtualization is not available"):
		return errdefs.New(api.CodeUnsupported,
			"this Mac cannot run VMs: virtualization is not available on its hardware").
			WithHint("It is probably a VM itself, as GitHub's Apple Silicon runners are. " +
				"Use a physical Mac.")
	case (f.Code == codeCatalogLoad || f.Code == codeImageLoad) && f.mentions("installation service"):
		return errdefs.New(api.CodeUnavailable, "macOS's installation service failed: %s", description).
			WithHint("Try again, and restart or update the Mac if it goes on. %s", systemLogHint)
	case f.Busy():
		return errdefs.New(api.CodeWrongState, "another program holds the VM's disk: %s", description).
			WithHint("See with `hdiutil info` whether the disk is attached to this Mac, and detach it.")
	case f.Code == codeRestore && screenLocked:
		return errdefs.New(api.CodeUnavailable,
			"%w: the Mac's screen is locked, and the key with it", hypervisor.ErrRestoreLater).
			WithHint("Unlock the screen and try again. The saved memory and the disk are intact.")
	case f.Code == codeSave && screenLocked:
		return errdefs.New(api.CodeUnavailable,
			"a VM's memory cannot be saved while the Mac's screen is locked").
			WithHint("Unlock the screen and try again. The VM is unharmed.")
	case f.Code == codeInternal && now.KeychainLocked:
		return errdefs.New(api.CodeDenied,
			"the login keychain, which a macOS guest needs to start, is locked or missing: %s",
			description).
			WithHint("Run `security unlock-keychain login.keychain`. " +
				"If there is none, log in at the Mac's screen once.")
	case f.Code >= codeAccountFirst && f.Code <= codeAccountLast:
		return errdefs.New(api.CodeInvalidArgument, "macOS refused the account: %s", description)
	}
	return f.explainCode(description, now)
}

// explainCode explains a failure of which only the code is known.
func (f Failure) explainCode(description string, now Circumstances) error {
	switch f.Code {
	case codeGuestLimit:
		return guestLimit(now.MacGuests)
	case codeRestore:
		return errdefs.New(api.CodeBootFailed, "%w: %s", hypervisor.ErrRestore, description).
			WithHint("It was saved on another Mac, by another macOS or with other devices. " +
				"The disk is intact and can be booted.")
	case codeConfiguration:
		return errdefs.New(api.CodeInvalidArgument,
			"Virtualization.framework refuses the VM's settings: %s", description).
			WithHint("Change them with `mirage set` (vm_configure).")
	case codeState, codeTransition:
		return errdefs.New(api.CodeWrongState, "%s", description)
	case codeDiskImage:
		return errdefs.New(api.CodeCorrupt, "a disk of the VM is not a raw image: %s", description)
	case codeDiskFull:
		return errdefs.New(api.CodeNoSpace, "the Mac's disk is full")
	case codeCancelled:
		return errdefs.New(api.CodeCancelled, "%s", description)
	case codeNotSupported:
		return errdefs.New(api.CodeUnsupported, "%s", description)
	case codeNetwork, codeCatalogLoad, codeCatalogInvalid:
		return errdefs.New(api.CodeUnavailable, "Apple's servers could not be reached: %s", description)
	case codeImageLoad, codeImageInvalid:
		return errdefs.New(api.CodeInvalidArgument,
			"the file is not a macOS restore image: %s", description).
			WithHint("Give a whole UniversalMac IPSW, or let Mirage fetch one with --ipsw latest (ipsw).")
	case codeCatalogEmpty, codeHostUpdateNeeded:
		return HostOlderThanImage()
	default:
		return errdefs.New(api.CodeBootFailed,
			"Virtualization.framework failed with code %d: %s", f.Code, description).
			WithHint("%s", systemLogHint)
	}
}

// HostOlderThanImage is the error for a restore image that this Mac cannot run.
func HostOlderThanImage() error {
	return errdefs.New(api.CodeUnsupported, "this Mac's macOS is too old for the restore image").
		WithHint("Update macOS in System Settings, " +
			"or give --ipsw (ipsw) the image of a release no newer than the host's.")
}

// Crashed is the error for a machine that ended in the framework's error state,
// which comes with no reason.
func Crashed() error {
	return errdefs.New(api.CodeInternal, "Virtualization.framework stopped the VM with an error").
		WithHint("%s", systemLogHint)
}

// guestLimit is the error for a third macOS guest. ours names those that Mirage runs.
func guestLimit(ours []string) error {
	const (
		freeHint = "Free one with `mirage suspend %s` (vm_suspend) or `mirage stop %[1]s` (vm_stop), " +
			"or have a start or a run queue with --wait-for-slot (wait_for_slot)."
		leakHint = "If nothing else runs one, macOS has leaked a slot, " +
			"and only restarting the Mac frees it."
	)
	var holders, hint string
	switch len(ours) {
	case 0:
		holders = "other apps hold both slots"
		hint = "Quit their VMs. " + leakHint
	case 1:
		holders = ours[0] + " holds one slot and another app the other"
		hint = fmt.Sprintf(freeHint, ours[0]) + " " + leakHint
	default:
		holders = strings.Join(ours, " and ") + " hold the slots"
		hint = fmt.Sprintf(freeHint, ours[0])
	}
	err := errdefs.New(api.CodeLimitExceeded, "a Mac runs at most two macOS guests: %s", holders).
		WithHint("%s", hint)
	err.Retryable = true
	return err
}
