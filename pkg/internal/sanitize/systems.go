package sanitize

import (
	"os"
	"path"
	"strings"
)

// linuxPrivate lists what is private to one Linux machine, besides its host keys and
// /etc/machine-id. Each is made again when it is missing.
var linuxPrivate = []struct {
	kind     Kind
	patterns []string
}{
	{CloudInit, []string{
		"var/lib/cloud/instance", "var/lib/cloud/instances/*", "var/lib/cloud/data/*",
		"var/lib/cloud/sem/*", "var/lib/cloud/seed/*", "var/log/cloud-init*.log*",
		// Ubuntu's installer keeps its user data here.
		"etc/cloud/cloud.cfg.d/99-installer.cfg", "var/log/installer/autoinstall-user-data",
	}},
	{MachineID, []string{
		"var/lib/dbus/machine-id",
		// journald names its folders after the id, and has it in every entry.
		"var/log/journal/" + strings.Repeat("[0-9a-f]", 32) + "*",
	}},
	{RandomSeed, []string{
		"var/lib/systemd/random-seed", "var/lib/systemd/credential.secret", "var/lib/random-seed",
		"var/lib/urandom/random-seed", "var/lib/misc/random-seed", "var/lib/seedrng/seed.*",
		"var/lib/NetworkManager/secret_key", "loader/random-seed", "boot/loader/random-seed",
	}},
}

// CleanLinux cleans a folder of a file system, which may be a system's root, its /var or
// its EFI system partition. It looks for the authority only where systems keep certificates.
func (c *Cleaner) CleanLinux(root *os.Root, dir string) error {
	return c.treeAt(root).enter(dir, func(t tree) error {
		if err := t.cleanLinux(); err != nil {
			return err
		}
		return t.cleanOSTree()
	})
}

// cleanOSTree cleans the systems that lie in folders, as on Fedora CoreOS.
func (t tree) cleanOSTree() error {
	systems, err := t.glob("ostree/deploy/*")
	if err != nil {
		return err
	}
	for _, system := range systems {
		versions, err := t.glob(path.Join(system, "deploy/*"))
		if err != nil {
			return err
		}
		for _, dir := range append(versions, system) {
			if err := t.enter(dir, tree.cleanLinux); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t tree) cleanLinux() error {
	err := t.removeAuthorityIn("usr/local/share/ca-certificates", "var/lib/ca-certificates",
		"etc/ca-certificates", "etc/pki", "etc/ssl")
	if err != nil {
		return err
	}
	if err := t.removeHostKeys(); err != nil {
		return err
	}
	if err := t.emptyMachineID(); err != nil {
		return err
	}
	for _, private := range linuxPrivate {
		for _, pattern := range private.patterns {
			patterns := []string{pattern}
			// /var may be a file system of its own, whose root is this folder.
			if inVar, found := strings.CutPrefix(pattern, "var/"); found {
				patterns = append(patterns, inVar)
			}
			if err := t.remove(private.kind, patterns...); err != nil {
				return err
			}
		}
	}
	return nil
}

// emptyMachineID keeps the file. systemd makes a new id if it is empty, but starts its
// first-boot setup if it is missing.
func (t tree) emptyMachineID() error {
	name := t.resolve("etc/machine-id")
	if t.readSmall(name) == "" {
		return nil
	}
	return t.change(MachineID, name, func() error { return t.rewrite(name, nil) })
}

// CleanMac cleans the data volume of a macOS guest. macOS makes new host keys by itself.
func (c *Cleaner) CleanMac(root *os.Root) error {
	t := c.treeAt(root)
	err := t.removeAuthorityIn("usr/local/share/ca-certificates", "private/etc/ssl",
		"usr/local/etc", "opt/homebrew/etc")
	if err != nil {
		return err
	}
	if err := t.remove(HostKey, "private/etc/ssh/ssh_host_*"); err != nil {
		return err
	}
	if err := t.remove(RandomSeed, "private/var/db/SystemEntropyCache"); err != nil {
		return err
	}
	return t.remove(LoginPassword, "private/etc/kcpassword*")
}
