package fake

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// newRoot is where the guest's root is put together. Only the guest sees that mount.
const newRoot = "/mnt"

// rootScript makes the root folder, in memory, from the tar archive on its input.
const rootScript = `
set -e
mount --make-rprivate /
mount -t tmpfs -o mode=755 none $ROOT
cd $ROOT
mkdir -p bin dev etc proc root run sys tmp
for dir in bin dev run sys; do
	mount -t tmpfs -o mode=755 none $dir
done
tar -x

cp /bin/busybox bin/
chroot . /bin/busybox --install -s /bin
for device in null zero urandom fuse; do
	touch dev/$device
	mount --bind /dev/$device dev/$device
done
mkdir dev/pts
mount -t devpts -o ptmxmode=666 none dev/pts
ln -s pts/ptmx dev/ptmx
mkfifo dev/console

# The kernel is the host's, so plain files stand for its settings and its hardware.
mount -t proc none proc
mount -t tmpfs none proc/sys
mkdir -p proc/sys/vm proc/sys/kernel/random sys/class/net/eth0/device
cp /proc/sys/kernel/random/uuid proc/sys/kernel/random/boot_id
printf 'MemTotal: %d kB\nMemAvailable: %d kB\n' $MEMORY_KB $MEMORY_KB >sys/meminfo
mount --bind sys/meminfo proc/meminfo
echo $MAC >sys/class/net/eth0/address
ip link set eth0 address $MAC
ip link set lo up
`

// enterRoot gives the guest its files, and takes the host's out of its reach.
func enterRoot(described description) error {
	script := exec.Command(busybox, "sh", "-c", rootScript) //nolint:noctx // a power cut ends it
	script.Env = []string{
		"ROOT=" + newRoot,
		"MAC=" + described.MAC,
		fmt.Sprint("MEMORY_KB=", described.MemoryMB<<10),
	}
	script.Stderr = os.Stderr
	source := cmp.Or(described.State, described.Disks[0].Path)
	err := readArchive(source, func(archive io.Reader) error {
		script.Stdin = archive
		return script.Run()
	})
	if err != nil {
		return err
	}
	if described.State == "" {
		if err := unpackVolumes(described.Disks); err != nil {
			return err
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	if err := listDisks(described); err != nil {
		return err
	}
	return openConsole()
}

// listDisks makes the entries in /sys/block that a real guest has for its disks.
func listDisks(described description) error {
	for i, disk := range described.Disks {
		dir := fmt.Sprintf("/sys/block/vd%c", 'a'+i)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		readOnly := "0\n"
		if disk.ReadOnly {
			readOnly = "1\n"
		}
		if err := os.WriteFile(filepath.Join(dir, "ro"), []byte(readOnly), 0o444); err != nil {
			return err
		}
	}
	return nil
}

// openConsole passes on what the guest's programs write to /dev/console.
func openConsole() error {
	console, err := os.OpenFile("/dev/console", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(os.Stdout, console) }()
	return nil
}
