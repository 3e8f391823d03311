package agent

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

// withoutNetwork is the resolv.conf of a guest that has never had a network.
const withoutNetwork = "# This VM has no network.\n"

// writeResolvConf names the servers in the resolv.conf under root, unless that has been edited
// in the guest. Without servers, it only replaces a file that is missing or came with the image.
func writeResolvConf(root string, servers []netip.Addr) error {
	path := filepath.Join(root, "etc/resolv.conf")
	copyPath := filepath.Join(root, writtenDir, "resolv.conf")
	written := readFileOrEmpty(copyPath)
	present := readFileOrEmpty(path)

	// A link into /run belongs to a service that knows nothing of this network.
	if target, err := os.Readlink(path); err == nil {
		if written != "" && present != "" && !leadsIntoRun(target) {
			return nil
		}
		if err := os.Remove(path); err != nil {
			return err
		}
		present = ""
	}

	wanted := resolvConfWith(servers)
	isOurs := written == "" || present == "" || present == wanted || present == written && servers != nil
	if !isOurs || present == wanted && written == wanted {
		return nil
	}
	if err := overwrite(path, wanted); err != nil {
		return err
	}
	return overwrite(copyPath, wanted)
}

func resolvConfWith(servers []netip.Addr) string {
	if len(servers) == 0 {
		return withoutNetwork
	}
	var content strings.Builder
	for _, server := range servers {
		content.WriteString("nameserver " + server.String() + "\n")
	}
	return content.String()
}

// leadsIntoRun takes the target of a link in /etc.
func leadsIntoRun(target string) bool {
	if !filepath.IsAbs(target) {
		target = filepath.Join("/etc", target)
	}
	return strings.HasPrefix(strings.TrimPrefix(target, "/var"), "/run/")
}
