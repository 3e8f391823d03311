package qemu

import (
	"os"
	"path/filepath"
	"strings"
)

const (
	kvmDevice   = "/dev/kvm"
	vsockDevice = "/dev/vhost-vsock"
)

// hostFiles is the folder that holds the host's /dev, /proc, /sys and /etc. It is "/",
// except in tests.
type hostFiles string

func (h hostFiles) path(name string) string { return filepath.Join(string(h), name) }

// read returns the trimmed content of a small file, or "" if it cannot be read.
func (h hostFiles) read(name string) string {
	data, _ := os.ReadFile(h.path(name))
	return strings.TrimSpace(string(data))
}

func (h hostFiles) exists(name string) bool {
	_, err := os.Stat(h.path(name))
	return err == nil
}

// tryOpen finds out whether this user can open a device for reading and writing.
func (h hostFiles) tryOpen(device string) error {
	file, err := os.OpenFile(h.path(device), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return file.Close()
}
