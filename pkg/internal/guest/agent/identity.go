package agent

import (
	"errors"
	"path/filepath"
	"strings"
)

// hostnameAddress is where Debian and its derivatives let the host name resolve.
const hostnameAddress = "127.0.1.1"

// identity is what has been written to a guest's /etc about who it is.
type identity struct {
	hostname, machineID string
	hostsExist          bool
}

// apply writes what has changed under root. Empty values change nothing.
func (id *identity) apply(root, hostname, machineID string) error {
	var errs []error
	renamed := hostname != "" && hostname != id.hostname
	if renamed {
		id.hostname = hostname
		errs = append(errs, overwrite(filepath.Join(root, "etc/hostname"), hostname+"\n"))
	}
	if renamed || !id.hostsExist {
		id.hostsExist = true
		addHostname := func(old string) string { return hostsWith(old, hostname) }
		errs = append(errs, editFile(filepath.Join(root, "etc/hosts"), addHostname))
	}
	if machineID != "" && machineID != id.machineID {
		id.machineID = machineID
		errs = append(errs, overwrite(filepath.Join(root, "etc/machine-id"), machineID+"\n"))
	}
	return errors.Join(errs...)
}

// hostsWith returns a hosts file that knows localhost and hostname, and keeps
// the user's own lines.
func hostsWith(old, hostname string) string {
	var hosts strings.Builder
	if !strings.Contains(old, "localhost") {
		hosts.WriteString("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	}
	own := hostnameAddress + "\t" + hostname + "\n"
	placed := hostname == ""
	for line := range strings.Lines(old) {
		fields := strings.Fields(line)
		if !placed && len(fields) == 2 && fields[0] == hostnameAddress {
			line = own
			placed = true
		}
		hosts.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	if !placed {
		hosts.WriteString(own)
	}
	return hosts.String()
}
