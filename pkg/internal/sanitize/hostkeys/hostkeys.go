// Package hostkeys knows where a system keeps its SSH host keys, and how a pushed
// image records the keys that were taken out of it. Package identity makes new ones.
package hostkeys

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// The folders of OpenSSH and of Dropbear.
const (
	OpenSSHDir  = "/etc/ssh"
	DropbearDir = "/etc/dropbear"
)

// The files that may name host keys in other places.
const (
	Config       = OpenSSHDir + "/sshd_config"
	ConfigDir    = OpenSSHDir + "/sshd_config.d"
	ConfigSuffix = ".conf"
)

// The files that lie beside a private key, by what they add to its name.
const (
	PublicSuffix      = ".pub"
	CertificateSuffix = "-cert.pub"
)

// MissingList is the name of the file, in either folder, that lists the keys to make.
const MissingList = "mirage-missing-keys"

// IsPrivateKey reports whether a file in one of the two folders is named as a host key is.
func IsPrivateKey(name string) bool {
	openSSH := strings.HasPrefix(name, "ssh_host_") && strings.HasSuffix(name, "_key")
	return openSSH || IsDropbear(name)
}

// IsDropbear reports whether a key is in Dropbear's format.
func IsDropbear(keyPath string) bool {
	name := path.Base(keyPath)
	return strings.HasPrefix(name, "dropbear_") && strings.HasSuffix(name, "_host_key")
}

// Configured returns the paths that the HostKey lines of an sshd_config name.
func Configured(config string) (paths []string) {
	for line := range strings.Lines(config) {
		line = strings.TrimSpace(line)
		end := strings.IndexAny(line, " \t=")
		if end < 0 || !strings.EqualFold(line[:end], "HostKey") {
			continue
		}
		value := strings.TrimLeft(line[end:], " \t=")
		if quoted, found := strings.CutPrefix(value, `"`); found {
			value, _, _ = strings.Cut(quoted, `"`)
		} else if end := strings.IndexAny(value, " \t"); end >= 0 {
			value = value[:end]
		}
		// A line may name the public half of a key that ssh-agent holds.
		if path.IsAbs(value) && !strings.HasSuffix(value, PublicSuffix) {
			paths = append(paths, path.Clean(value))
		}
	}
	return paths
}

// Missing describes a private or public key that was taken out of an image.
type Missing struct {
	Path string
	// Algorithm is SSH's name for it, such as ssh-ed25519. It may be empty.
	Algorithm string
	UID, GID  uint32
	Mode      fs.FileMode
}

const missingFormat = "%q %q %d %d %o\n"

// String returns the key's line in MissingList.
func (m Missing) String() string {
	return fmt.Sprintf(missingFormat, m.Path, m.Algorithm, m.UID, m.GID, uint32(m.Mode))
}

// ParseMissing reads MissingList, and skips the lines that it does not understand.
func ParseMissing(list string) (keys []Missing) {
	for line := range strings.Lines(list) {
		var key Missing
		var mode uint32
		_, err := fmt.Sscanf(line, missingFormat, &key.Path, &key.Algorithm, &key.UID, &key.GID, &mode)
		if err == nil && path.IsAbs(key.Path) {
			key.Path = path.Clean(key.Path)
			key.Mode = fs.FileMode(mode).Perm()
			keys = append(keys, key)
		}
	}
	return keys
}
