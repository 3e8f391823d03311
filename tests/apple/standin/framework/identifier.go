//go:build linux

package framework

import (
	"bytes"
	"encoding/json"
	"os"
	"strconv"
	"strings"
)

// noticeNewIdentifier does what a guest does from macOS 26.4 on. When it boots with
// another machine identifier than the last time, it shows Setup Assistant, which here
// is the note setup-assistant. The guest keeps the identifier in its auxiliary storage.
func (m *Machine) noticeNewIdentifier() {
	if !m.config.isMac() {
		return
	}
	platform := m.config.Platform
	text, err := os.ReadFile(platform.Storage)
	must(err)
	var stored struct {
		Image
		LastIdentifier []byte
	}
	if json.Unmarshal(text, &stored) != nil {
		return // nothing is installed
	}
	changed := stored.LastIdentifier != nil && !bytes.Equal(stored.LastIdentifier, platform.ID)
	if changed && checksIdentifier(stored.Release) {
		Current().Note("setup-assistant %s", platform.Storage)
	}
	stored.LastIdentifier = platform.ID
	text, err = json.Marshal(stored)
	must(err)
	must(os.WriteFile(platform.Storage, text, 0o600))
}

// checksIdentifier reports whether a release is 26.4 or newer.
func checksIdentifier(release string) bool {
	parts := strings.Split(release+".0", ".")
	minor, err := strconv.Atoi(parts[1])
	must(err)
	return majorOf(release) > 26 || majorOf(release) == 26 && minor >= 4
}
