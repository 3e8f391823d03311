package stage

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// hostname is what a step calls its machine. It is the same in every build, since steps may store it.
const hostname = "mirage-build"

// Namespaces returns the flags with which the process of a step is started. It is PID 1 then, so
// its end is that of every process and mount of the step.
func Namespaces(step wire.RunStep) uintptr {
	flags := uintptr(unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS)
	if step.NoNetwork {
		flags |= unix.CLONE_NEWNET
	}
	return flags
}

// Enter makes the stage the root of this process, with all that a step is to find there. The process
// must have been started with Namespaces. Its parent passes the result to RemoveStubs afterwards.
func Enter(step wire.RunStep) ([]Stub, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("making the mounts private: %w", err)
	}
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return nil, fmt.Errorf("setting the host name: %w", err)
	}
	// The sources are out of reach once the root has changed.
	detached, err := detachAll(append(networkFiles(), step.Mounts...))
	if err != nil {
		return nil, err
	}
	if err := changeRoot(wire.DiskRoot(0)); err != nil {
		return nil, fmt.Errorf("entering the stage: %w", err)
	}

	stubs, err := newStubMaker()
	if err != nil {
		return nil, err
	}
	if err := mountSystem(stubs); err != nil {
		return nil, err
	}
	for _, mount := range detached {
		if err := mount.attach(stubs); err != nil {
			return nil, fmt.Errorf("mounting %s: %w", mount.target, err)
		}
	}
	return stubs.made, nil
}

// networkFiles stand in for the stage's own. A step may change them for as long as it runs.
func networkFiles() []wire.StepMount {
	const hosts = "127.0.0.1\tlocalhost " + hostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	resolver, _ := os.ReadFile("/etc/resolv.conf") // a builder with no network has none
	return []wire.StepMount{
		{Kind: wire.MountFile, Target: "/etc/hosts", Content: []byte(hosts), Mode: 0o644},
		{Kind: wire.MountFile, Target: "/etc/resolv.conf", Content: resolver, Mode: 0o644},
	}
}

// changeRoot moves the mount too, since the kernel gives no user namespace to a process whose
// root is not that of its mount namespace.
func changeRoot(root string) error {
	if err := unix.Mount(root, root, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.Chdir(root); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	return unix.Chroot(".")
}

// systemMounts are the default file systems of the OCI runtime specification.
var systemMounts = []struct {
	kind, target string
	flags        uintptr
	options      string
}{
	{"proc", "/proc", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, ""},
	{"sysfs", "/sys", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_RDONLY, ""},
	{"cgroup2", "/sys/fs/cgroup", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, ""},
	{"tmpfs", "/dev", unix.MS_NOSUID, "mode=755"},
	{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
	{"tmpfs", "/dev/shm", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
	{"mqueue", "/dev/mqueue", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, ""},
}

// devices and deviceLinks are those of the same specification. The builder's disks are not among them.
var (
	devices = []struct {
		path         string
		major, minor uint32
	}{
		{"/dev/null", 1, 3}, {"/dev/zero", 1, 5}, {"/dev/full", 1, 7},
		{"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0},
	}
	deviceLinks = []struct{ path, target string }{
		{"/dev/fd", "/proc/self/fd"}, {"/dev/ptmx", "pts/ptmx"},
		{"/dev/stdin", "/proc/self/fd/0"}, {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
	}
)

func mountSystem(stubs *stubMaker) error {
	for _, mount := range systemMounts {
		target, err := stubs.ensure(mount.target, true)
		if err == nil {
			err = unix.Mount(mount.kind, target, mount.kind, mount.flags, mount.options)
		}
		if err != nil {
			return fmt.Errorf("mounting %s: %w", mount.target, err)
		}
	}

	defer unix.Umask(unix.Umask(0))
	var errs []error
	for _, device := range devices {
		errs = append(errs, unix.Mknod(device.path, unix.S_IFCHR|0o666, int(unix.Mkdev(device.major, device.minor))))
	}
	for _, link := range deviceLinks {
		errs = append(errs, os.Symlink(link.target, link.path))
	}
	return errors.Join(errs...)
}
