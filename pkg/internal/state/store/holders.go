package store

import (
	"os"
	"path/filepath"
	"syscall"
)

// Holders returns the VMs that have a link to a frozen file, unlisted ones included. It
// reads only their records, and nothing at all if the file has no other link.
func (h Home) Holders(path string) []*VM {
	info, err := os.Stat(path)
	if err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
		return nil
	}
	var holders []*VM
	for _, dir := range append(h.folders("vms"), h.folders("scratch")...) {
		if _, err := os.Stat(filepath.Join(dir, filepath.Base(path))); err != nil {
			continue
		}
		if v, err := h.Load(dir); err == nil {
			holders = append(holders, v)
		}
	}
	return holders
}
