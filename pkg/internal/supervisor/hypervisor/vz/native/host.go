//go:build (darwin && cgo) || vzstub

package native

import (
	"context"
	"os/exec"
	"regexp"
	"time"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// Release returns the host's version of macOS and its build.
func Release() (release, build string) {
	return sysctl("kern.osproductversion"), sysctl("kern.osversion")
}

// Processor returns the host's architecture: arm64 or x86_64.
func Processor() string { return sysctl("hw.machine") }

// Translated reports whether this is an Intel program that Rosetta runs on Apple Silicon.
func Translated() bool {
	// The value is a little-endian integer. Intel Macs lack the name.
	return sysctl("sysctl.proc_translated") == "\x01"
}

func sysctl(name string) string {
	var value [64]byte
	size := uintptr(len(value))
	if system().sysctl(name, &value[0], &size, 0, 0) != 0 {
		return ""
	}
	return unix.ByteSliceToString(value[:])
}

// KeychainLocked reports whether the default keychain is locked or missing.
// Unlike the security command, it never opens a dialog.
func KeychainLocked() bool {
	const (
		framework = "/System/Library/Frameworks/Security.framework/Security"
		unlocked  = 1 // kSecUnlockStateStatus
	)
	security, err := purego.Dlopen(framework, purego.RTLD_LAZY)
	if err != nil {
		return false
	}
	address, err := purego.Dlsym(security, "SecKeychainGetStatus")
	if err != nil {
		return false
	}
	var getStatus func(keychain uintptr, status *uint32) int32
	purego.RegisterFunc(&getStatus, address)
	var status uint32
	return getStatus(0, &status) != 0 || status&unlocked == 0
}

// ScreenLocked reports whether the host's screen is locked.
func ScreenLocked() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	registry, err := exec.CommandContext(ctx, "/usr/sbin/ioreg", "-n", "Root", "-d1", "-a").Output()
	if err != nil {
		return false
	}
	locked := regexp.MustCompile(`<key>(IOConsoleLocked|CGSSessionScreenIsLocked)</key>\s*<true/>`)
	return locked.Match(registry)
}
