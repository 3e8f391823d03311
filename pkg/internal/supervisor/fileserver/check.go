package fileserver

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MaxMounts is how many folders one VM can mount.
const MaxMounts = 32

// Check returns why a guest cannot have these mounts, whose host paths are free
// of links. state lists Mirage's own folders.
func Check(mounts []vm.Mount, guest api.OS, state []string) error {
	if len(mounts) > MaxMounts {
		return errdefs.New(api.CodeLimitExceeded,
			"%d mounts are more than the limit of %d", len(mounts), MaxMounts).
			WithHint("Mount a folder that holds several of them.")
	}
	for i, mount := range mounts {
		if err := checkGuestSide(mount, mounts[:i], guest); err != nil {
			return err
		}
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
	folder, err := openResolved(mount.Host)
	if err != nil {
		return err
	}
	return folder.Close()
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

func checkGuestSide(mount vm.Mount, others []vm.Mount, guest api.OS) error {
	dir := mount.Guest
	if !path.IsAbs(dir) || dir != path.Clean(dir) || strings.Contains(dir, "\x00") {
		return errdefs.New(api.CodeInvalidArgument, "%q is not an absolute path in the guest", dir).
			WithHint("Write the mount as HOST:GUEST[:ro], such as .:/work.")
	}
	if isSystemDir(dir) {
		return errdefs.New(api.CodeInvalidArgument,
			"the guest cannot run with a folder mounted at %s", dir).
			WithHint("Mount it elsewhere, such as at /work.")
	}
	if vm.SystemOf(guest).MountsAreDevices {
		if err := checkDeviceMount(mount); err != nil {
			return err
		}
	}
	for _, other := range others {
		if isWithin(dir, other.Guest) || isWithin(other.Guest, dir) {
			return errdefs.New(api.CodeInvalidArgument,
				"the mounts at %s and %s overlap", other.Guest, dir).
				WithHint("Mount the folders side by side.")
		}
	}
	return nil
}

// checkDeviceMount refuses the rules that only this package's server could enforce.
func checkDeviceMount(mount vm.Mount) error {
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
		isWithin(dir, "/dev") || isWithin(dir, "/proc") || isWithin(dir, "/sys")
}

// isWithin reports whether a clean guest path is parent or lies below it.
func isWithin(dir, parent string) bool { return strings.HasPrefix(dir+"/", parent+"/") }
