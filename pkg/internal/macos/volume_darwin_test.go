//go:build mac

package macos_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"howett.net/plist"

	"github.com/mirage/mirage/tests/rig"
)

// guestDisk is a raw disk with an APFS container, in which one volume has the role Data.
type guestDisk struct {
	path string
	// volumeName is unique, so that diskutil can take it for no volume of the host's.
	volumeName string
}

func newGuestDisk(t *testing.T, content string) guestDisk {
	disk := guestDisk{path: filepath.Join(t.TempDir(), "disk.raw"), volumeName: fmt.Sprint("MirageTest", os.Getpid())}
	rig.Must(t, os.WriteFile(disk.path, nil, 0o600))
	// A container has room for one volume in each 512 MiB. The file is sparse.
	rig.Must(t, os.Truncate(disk.path, 4<<30))

	// Each step is a subtest, so that the disk is detached at its end.
	formatted := t.Run("an APFS disk is made", func(t *testing.T) {
		system := disk.volumeName + "System"
		runProgram(t, "diskutil", "eraseDisk", "APFS", system, "GPT", disk.attach(t))
		container := describeVolume(t, system).APFSContainerReference
		runProgram(t, "diskutil", "apfs", "addVolume", container, "APFS", disk.volumeName, "-role", "D", "-nomount")
	})
	filled := formatted && t.Run("root fills its data volume", func(t *testing.T) {
		dir := disk.mount(t)
		runProgram(t, "sudo", "-n", "cp", "-R", content+"/", dir)
		runProgram(t, "sudo", "-n", "chmod", "755", dir)
	})
	if !filled {
		t.FailNow()
	}
	return disk
}

// attach returns the device of the whole disk, which lasts until the test ends.
func (d guestDisk) attach(t *testing.T) string {
	listing := runProgram(t, "hdiutil", "attach", "-nomount", "-imagekey", "diskimage-class=CRawDiskImage", d.path)
	device := strings.Fields(listing)[0]
	t.Cleanup(func() { runProgram(t, "hdiutil", "detach", "-force", device) })
	return device
}

type volumeInfo struct{ DeviceNode, APFSContainerReference string }

func describeVolume(t *testing.T, name string) (info volumeInfo) {
	_, err := plist.Unmarshal([]byte(runProgram(t, "diskutil", "info", "-plist", name)), &info)
	rig.Must(t, err)
	return info
}

// mount shows the data volume with its true owners, as a guest sees it, until the test ends.
func (d guestDisk) mount(t *testing.T) string {
	dir := t.TempDir()
	d.attach(t)
	device := describeVolume(t, d.volumeName).DeviceNode
	runProgram(t, "sudo", "-n", "mount", "-t", "apfs", "-o", "nobrowse", device, dir)
	t.Cleanup(func() { runProgram(t, "sudo", "-n", "umount", "-f", dir) })
	runProgram(t, "sudo", "-n", "mount", "-u", "-o", "owners,nobrowse", dir)
	return dir
}

func (guestDisk) isRoots(t *testing.T, dir, name string) bool {
	var stat syscall.Stat_t
	rig.Must(t, syscall.Stat(filepath.Join(dir, name), &stat))
	return stat.Uid == 0 && stat.Gid == 0
}

// askTheSystem has macOS judge the daemon's property list, and whether the agent on
// the volume satisfies the requirement in its grant.
func askTheSystem(t *testing.T, dir string) {
	runProgram(t, "plutil", "-lint", filepath.Join(dir, daemonOnVolume))

	requirement, err := hex.DecodeString(grantedRequirement(t, dir))
	rig.Must(t, err)
	path := filepath.Join(t.TempDir(), "requirement")
	rig.Must(t, os.WriteFile(path, requirement, 0o600))
	runProgram(t, "codesign", "--verify", "-R", path, filepath.Join(dir, agentOnVolume))
}
