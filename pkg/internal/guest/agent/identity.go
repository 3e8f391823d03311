package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ownAddress is where Debian and its kin let the host name resolve.
const ownAddress = "127.0.1.1"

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
		errs = append(errs, editFile(filepath.Join(root, "etc/hosts"), func(old string) string { return hostsWith(old, hostname) }))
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
	own := ownAddress + "\t" + hostname + "\n"
	placed := hostname == ""
	for line := range strings.Lines(old) {
		if fields := strings.Fields(line); !placed && len(fields) == 2 && fields[0] == ownAddress {
			line, placed = own, true
		}
		hosts.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	if !placed {
		hosts.WriteString(own)
	}
	return hosts.String()
}

func overwrite(path, content string) error {
	return editFile(path, func(string) string { return content })
}

// editFile changes a file in place, making it if need be. Writing over the old
// blocks spares a restored guest the journal and the allocator, and keeps the
// file's links and mode.
func editFile(path string, edit func(old string) string) error {
	file, err := openRaw(path, unix.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = createAnew(path)
	}
	if err != nil {
		return err
	}
	defer file.close()
	old, err := file.readAll()
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	content := edit(old)
	if content != old {
		err = file.write(content)
	}
	if err == nil && len(content) < len(old) {
		err = unix.Ftruncate(int(file), int64(len(content)))
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// createAnew makes a file and its folder, in place of any link that dangles.
func createAnew(path string) (rawFile, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return -1, err
	}
	_ = unix.Unlink(path) // If it is still there, the next call says so.
	return openRaw(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
}
