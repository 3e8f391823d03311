package fileserver

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MaxMounts is how many mounts, volumes and local folders one VM can have in all.
const MaxMounts = 32

// Check returns why a guest cannot have the mounts, volumes and local folders of config, whose
// host paths are free of links. state lists Mirage's own folders.
func Check(config vm.Config, state []string) error {
	if err := checkGuestSide(config); err != nil {
		return err
	}
	for _, mount := range config.Mounts {
		if err := CheckOutside(mount.Host, state); err != nil {
			return err
		}
		for _, private := range state {
			if holds(mount.Host, private) {
				return errdefs.New(api.CodeDenied,
					"%s holds Mirage's own %s, which no guest may see", mount.Host, private).
					WithHint("Mount a folder beside it.")
			}
		}
		if err := checkHostSide(mount); err != nil {
			return err
		}
	}
	return nil
}

func checkHostSide(mount vm.Mount) error {
	if _, err := newHidden(mount); err != nil {
		return err
	}
	if err := protect.CheckGlobs(mount.Writable); err != nil {
		return err
	}
	top := mount.Host
	if mount.IsFile {
		top = filepath.Dir(mount.Host)
	}
	if err := checkKind(mount); err != nil {
		return err
	}
	folder, err := openResolved(top)
	if err != nil {
		return err
	}
	return folder.Close()
}

// checkKind refuses a host path that is not the file or the folder that the mount says.
func checkKind(mount vm.Mount) error {
	info, err := os.Lstat(mount.Host)
	if err != nil {
		return errdefs.New(errdefs.From(err).Code, "cannot mount %s: %w", mount.Host, errors.Unwrap(err)).
			WithHint(unmountHint)
	}
	refusal := func(code api.Code, reason string) *api.Error {
		return errdefs.New(code, "cannot mount %s: %s", mount.Host, reason)
	}
	switch kind := info.Mode().Type(); {
	case kind == fs.ModeSymlink:
		return refusal(api.CodeDenied, "a link has taken its place").WithHint(unmountHint)
	case kind == fs.ModeSocket:
		return refusal(api.CodeUnsupported, "it is a socket, which only the host's kernel can connect").
			WithHint("Have the program listen on a TCP port, " +
				"and add --allow host.mirage.internal:PORT (allow).")
	case !kind.IsDir() && !kind.IsRegular():
		return refusal(api.CodeUnsupported, "it is a device or a pipe of the host's kernel").
			WithHint("Mount a regular file or a folder. To keep a file from the guest, use --hide (hide).")
	case kind.IsRegular() != mount.IsFile:
		return refusal(api.CodeInvalidArgument, "it has changed between a file and a folder").
			WithHint("Mount it again with `mirage set NAME --mount HOST:GUEST` (vm_configure).")
	default:
		return nil
	}
}

// CheckOutside refuses a host path that lies in one of Mirage's own folders.
func CheckOutside(path string, state []string) error {
	for _, private := range state {
		if hostfs.Within(path, private) {
			return errdefs.New(api.CodeDenied,
				"%s is part of Mirage's own state, which no guest may see or change", path).
				WithHint("Use a path outside %s.", private)
		}
	}
	return nil
}

// holds reports whether private lies in folder, with its links resolved or as written. The
// second matters because a guest could replace a link on the way to it.
func holds(folder, private string) bool {
	if hostfs.Within(private, folder) {
		return true
	}
	resolved, err := filepath.EvalSymlinks(private)
	return err == nil && hostfs.Within(resolved, folder)
}

func checkGuestSide(config vm.Config) error {
	paths := config.GuestPaths()
	if len(paths) > MaxMounts {
		return errdefs.New(api.CodeLimitExceeded,
			"%d mounts are more than the limit of %d", len(paths), MaxMounts).
			WithHint("Mount a folder that holds several of them.")
	}
	for i, dir := range paths {
		if err := checkGuestPath(dir); err != nil {
			return err
		}
		if i > 0 && dir == paths[i-1] {
			return errdefs.New(api.CodeInvalidArgument, "two mounts are at %s", dir).
				WithHint("Leave one out, or give it another path.")
		}
	}
	for _, mount := range config.Mounts {
		if err := checkFileMount(mount, paths); err != nil {
			return err
		}
	}
	if config.System().MountsAreDevices {
		return checkDeviceMounts(config)
	}
	return nil
}

func checkGuestPath(dir string) error {
	if !path.IsAbs(dir) || dir != path.Clean(dir) || strings.Contains(dir, "\x00") {
		return errdefs.New(api.CodeInvalidArgument, "%q is not an absolute path in the guest", dir).
			WithHint("Write the mount as HOST:GUEST[:ro], such as .:/work.")
	}
	if isSystemDir(dir) {
		return errdefs.New(api.CodeInvalidArgument,
			"the guest cannot run with a folder mounted at %s", dir).
			WithHint("Mount it elsewhere, such as at /work.")
	}
	if slices.Contains(agentFiles, dir) {
		return errdefs.New(api.CodeInvalidArgument,
			"nothing can be mounted at %s, which the guest needs before it has its mounts", dir).
			WithHint("Copy the file in with `mirage cp` (file_copy) or a run's --copy-in (copy_in).")
	}
	return nil
}

// agentFiles are those that the agent reads or writes while it sets the guest up.
var agentFiles = []string{
	"/etc/passwd", "/etc/group", "/etc/hosts", "/etc/hostname", "/etc/machine-id", "/etc/resolv.conf",
}

// checkFileMount refuses a single file that would have to hold one of paths.
func checkFileMount(mount vm.Mount, paths []string) error {
	for _, inner := range paths {
		if mount.IsFile && vm.GuestBelow(inner, mount.Guest) {
			return errdefs.New(api.CodeInvalidArgument,
				"nothing can be mounted at %s, because %s is a file", inner, mount.Guest).
				WithHint("Mount the file's folder, or choose another path.")
		}
	}
	return nil
}

// checkDeviceMounts refuses what takes the agent of a Linux guest.
func checkDeviceMounts(config vm.Config) error {
	if len(config.LocalDirs) > 0 {
		return errdefs.New(api.CodeUnsupported,
			"a macOS guest cannot keep %s on its own disk inside a mount", config.LocalDirs[0]).
			WithHint("Copy the folder in with `mirage cp` (file_copy) in place of mounting it.")
	}
	for _, mount := range config.Mounts {
		for _, outer := range config.Mounts {
			if vm.GuestBelow(mount.Guest, outer.Guest) {
				return errdefs.New(api.CodeUnsupported, "a macOS guest mounts with virtiofs, "+
					"which cannot put %s inside %s", mount.Guest, outer.Guest).
					WithHint("Mount the folders side by side.")
			}
		}
		if err := checkDeviceMount(mount); err != nil {
			return err
		}
	}
	return nil
}

// checkDeviceMount refuses the rules that only this package's server could enforce.
func checkDeviceMount(mount vm.Mount) error {
	if mount.IsFile {
		return errdefs.New(api.CodeUnsupported,
			"a macOS guest mounts with virtiofs, which cannot show the single file %s", mount.Host).
			WithHint("Mount its folder, or copy it in with `mirage cp` (file_copy).")
	}
	if len(mount.Hide) > 0 {
		return errdefs.New(api.CodeUnsupported,
			"a macOS guest mounts with virtiofs, which cannot hide paths").
			WithHint("Copy the folder in with `mirage cp --exclude` (file_copy).")
	}
	if !mount.ReadOnly && !protect.LiftsAll(mount.Writable) {
		return errdefs.New(api.CodeUnsupported, "a macOS guest mounts with virtiofs, "+
			"which cannot protect Git's hooks and other settings in %s", mount.Host).
			WithHint("Mount it with :ro, " +
				"or let the guest change everything there with --writable '*' (writable). " +
				"`mirage set` (vm_configure) does either for a VM that has the mount.")
	}
	return nil
}

// isSystemDir reports whether a mount at dir would cover files that the guest needs to run.
func isSystemDir(dir string) bool {
	return dir == "/" || dir == "/etc" || dir == "/run" ||
		vm.GuestWithin(dir, "/dev") || vm.GuestWithin(dir, "/proc") || vm.GuestWithin(dir, "/sys")
}
