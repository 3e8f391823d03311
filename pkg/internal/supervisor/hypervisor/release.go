package hypervisor

import (
	"fmt"

	"golang.org/x/mod/semver"
)

// NewerRelease reports whether the first version of macOS, such as 26.6, is newer than
// the second. It is false if either is unknown.
func NewerRelease(release, than string) bool {
	return semver.IsValid("v"+than) && semver.Compare("v"+release, "v"+than) > 0
}

// ReleaseWarning returns what to say before a guest that is newer than its host is
// installed, or "" for any other. Such an installation sometimes works, so it is tried.
func ReleaseWarning(guest, host string) string {
	if !NewerRelease(guest, host) {
		return ""
	}
	return fmt.Sprintf("macOS %s is newer than this Mac's %s, so its installation may fail near the end. "+
		"To be safe, update this Mac first, or give --ipsw (ipsw) an older image.", guest, host)
}
