package agent

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// hostnameAddress is where Debian and its derivatives let the host name resolve.
	hostnameAddress = "127.0.1.1"
	// writtenDir keeps copies of what the agent last wrote to /etc. A file that differs from
	// its copy has been edited in the guest, and one without a copy came with the image.
	writtenDir = "etc/.mirage"
	// maxHostname is the kernel's limit.
	maxHostname = 64
)

// identity is what has been written to a guest's /etc about who it is.
type identity struct {
	hostname, machineID string
	started             bool
}

// apply writes what has changed under root. Empty values change nothing. It returns the name
// that the kernel is to take, if any, even with an error.
func (id *identity) apply(root, hostname, machineID string) (newName string, err error) {
	isFirst := !id.started
	id.started = true
	if isFirst && hostname != "" {
		id.hostname = strings.TrimSpace(readFileOrEmpty(filepath.Join(root, writtenDir, "hostname")))
		id.machineID = strings.TrimSpace(readFileOrEmpty(filepath.Join(root, "etc/machine-id")))
	}
	isAnotherVM := machineID != "" && machineID != id.machineID

	var errs []error
	switch {
	case hostname != "" && (hostname != id.hostname || isFirst && isAnotherVM):
		newName = hostname
		errs = append(errs, writeHostname(root, id.hostname, hostname))
		id.hostname = hostname
	case isFirst && hostname != "":
		newName, err = keepHostname(root, hostname)
		errs = append(errs, err)
	case isFirst:
		addLocalhost := func(old string) string { return hostsWith(old, "", "") }
		errs = append(errs, editFile(filepath.Join(root, "etc/hosts"), addLocalhost))
	}
	if isAnotherVM {
		id.machineID = machineID
		errs = append(errs, overwrite(filepath.Join(root, "etc/machine-id"), machineID+"\n"))
	}
	return newName, errors.Join(errs...)
}

// writeHostname gives a new, copied or renamed VM its name. Each file is written even if
// another fails.
func writeHostname(root, previous, hostname string) error {
	rename := func(old string) string { return hostsWith(old, previous, hostname) }
	return errors.Join(
		overwrite(filepath.Join(root, "etc/hostname"), hostname+"\n"),
		editFile(filepath.Join(root, "etc/hosts"), rename),
		overwrite(filepath.Join(root, writtenDir, "hostname"), hostname+"\n"),
	)
}

// keepHostname is for a VM that boots again under its old name. It writes only the files that
// have gone, and returns the name in /etc/hostname, which the user may have changed.
func keepHostname(root, given string) (string, error) {
	var errs []error
	path := filepath.Join(root, "etc/hostname")
	hostname := hostnameIn(readFileOrEmpty(path))
	if hostname == "" {
		hostname = given
		errs = append(errs, overwrite(path, hostname+"\n"))
	}
	path = filepath.Join(root, "etc/hosts")
	if readFileOrEmpty(path) == "" {
		errs = append(errs, overwrite(path, hostsWith("", "", hostname)))
	}
	return hostname, errors.Join(errs...)
}

// hostnameIn returns the name in a file like /etc/hostname, or nothing if it has no usable one.
func hostnameIn(file string) string {
	isForbidden := func(r rune) bool { return r <= ' ' || r > '~' }
	for line := range strings.Lines(strings.TrimPrefix(file, byteOrderMark)) {
		words := wordsBeforeComment(line)
		if len(words) == 0 {
			continue
		}
		if len(words[0]) <= maxHostname && !strings.ContainsFunc(words[0], isForbidden) {
			return words[0]
		}
		break
	}
	return ""
}

// hostsWith returns a hosts file that knows localhost and hostname, and keeps the user's own
// lines. The line for hostname takes the place of that for previous. Without a previous name,
// it takes the place of that for the machine which built the image.
func hostsWith(old, previous, hostname string) string {
	var hosts strings.Builder
	own := hostnameAddress + "\t" + hostname + "\n"
	placed := hostname == ""
	hasLocalhost := false
	for line := range strings.Lines(old) {
		words := wordsBeforeComment(line)
		hasLocalhost = hasLocalhost || slices.Contains(words, "localhost")
		namesGuest := len(words) == 2 && words[0] == hostnameAddress
		if !placed && namesGuest && (previous == "" || words[1] == previous || words[1] == hostname) {
			line = own
			placed = true
		}
		hosts.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	if !placed {
		hosts.WriteString(own)
	}
	if hasLocalhost {
		return hosts.String()
	}
	return "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" + hosts.String()
}

func wordsBeforeComment(line string) []string {
	line, _, _ = strings.Cut(line, "#")
	return strings.Fields(line)
}
