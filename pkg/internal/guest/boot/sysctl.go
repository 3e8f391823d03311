package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/textfile"
)

const maxSysctlFile = 1 << 20

// sysctl is one assignment to a setting of the kernel.
type sysctl struct {
	// path is relative to /proc/sys, and may be a glob.
	path  string
	value string
	// optional says that a failure is not worth a warning.
	optional bool
	// onlyExcludes marks a line without a value, which keeps globs away from its path.
	onlyExcludes bool
}

const (
	firstUnprivilegedPort = "net/ipv4/ip_unprivileged_port_start"
	pingGroups            = "net/ipv4/ping_group_range"
	rebootAfterPanic      = "kernel/panic"
)

// defaultSysctls are the two that Docker sets in a container, and then limits that a container
// gets from its host. The kernel's own are too low for file watchers, Elasticsearch and builds.
func defaultSysctls() []sysctl {
	return []sysctl{
		{path: firstUnprivilegedPort, value: "0"},
		{path: pingGroups, value: "0 2147483647"},
		{path: "fs/inotify/max_user_watches", value: "1048576"},
		{path: "fs/inotify/max_user_instances", value: "8192"},
		{path: "fs/file-max", value: "9223372036854775807"},
		{path: "vm/max_map_count", value: "1048576"},
	}
}

// isKeptFromDistributions reports whether only the user's own files can change a setting.
// Alpine, for one, ships a file that takes ping from most users and delays the end of a
// crashed guest. Under Docker that file has no effect.
func isKeptFromDistributions(s sysctl) bool {
	return s.path == firstUnprivilegedPort || s.path == pingGroups || s.path == rebootAfterPanic
}

// sysctlFile is a file of settings in an image.
type sysctlFile struct {
	path           string
	ofDistribution bool
}

// findSysctlFiles lists the files under root in the order in which they apply: that of their
// names, as under systemd, and then /etc/sysctl.conf. Of the files with one name, only that in
// the first folder counts.
func findSysctlFiles(root string) []sysctlFile {
	byName := map[string]sysctlFile{}
	for _, parent := range []string{"etc", "run", "usr/local/lib", "usr/lib", "lib"} {
		dir := filepath.Join(root, parent, "sysctl.d")
		entries, _ := os.ReadDir(dir) // Most images have none of these.
		for _, entry := range entries {
			name := entry.Name()
			_, isTaken := byName[name]
			if !isTaken && strings.HasSuffix(name, ".conf") && !strings.HasPrefix(name, ".") {
				byName[name] = sysctlFile{
					path:           filepath.Join(dir, name),
					ofDistribution: parent == "usr/lib" || parent == "lib",
				}
			}
		}
	}
	var files []sysctlFile
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return append(files, sysctlFile{path: filepath.Join(root, "etc/sysctl.conf")})
}

// readSysctls returns the assignments of the image under root, in their order. A file or a line
// that is wrong is left out, and named in the error.
func readSysctls(root string) ([]sysctl, error) {
	var all []sysctl
	var errs []error
	for _, file := range findSysctlFiles(root) {
		// A link to /dev/null masks the files of its name, and a pipe would stop the boot.
		if info, err := os.Stat(file.path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		text, err := textfile.ReadFile(file.path, maxSysctlFile)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		found, err := parseSysctls(string(text))
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", file.path, err))
		}
		if file.ofDistribution {
			found = slices.DeleteFunc(found, isKeptFromDistributions)
		}
		all = append(all, found...)
	}
	return all, errors.Join(errs...)
}

// parseSysctls reads the format of sysctl.d(5). It carries on after a bad line, and names the first.
func parseSysctls(text string) (found []sysctl, err error) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		assignment, optional := strings.CutPrefix(line, "-")
		key, value, hasValue := strings.Cut(assignment, "=")
		path := sysctlPath(strings.TrimSpace(key))
		if filepath.IsLocal(path) && (hasValue || optional) {
			found = append(found, sysctl{
				path:         path,
				value:        strings.TrimSpace(value),
				optional:     optional,
				onlyExcludes: !hasValue,
			})
		} else if err == nil {
			err = fmt.Errorf("the line %.80q is not KEY = VALUE", line)
		}
	}
	return found, err
}

// sysctlPath turns a key into a path. If the key's first separator is a dot, then its slashes
// stand for the dots in a name, as in net.ipv4.conf.eth0/200.forwarding.
func sysctlPath(key string) string {
	if first := strings.IndexAny(key, "./"); first >= 0 && key[first] == '.' {
		key = strings.NewReplacer(".", "/", "/", ".").Replace(key)
	}
	return strings.TrimLeft(key, "/")
}

// applySysctls writes the settings under dir, which is /proc/sys. Only the last assignment to a
// path is made, and a glob passes over the paths that are named in full.
func applySysctls(dir string, settings []sysctl) error {
	last := map[string]int{}
	for i, s := range settings {
		last[filepath.Join(dir, s.path)] = i
	}
	isNamed := func(path string) bool {
		_, found := last[path]
		return found
	}
	var errs []error
	for i, s := range settings {
		pattern := filepath.Join(dir, s.path)
		if s.onlyExcludes || last[pattern] != i {
			continue
		}
		paths := []string{pattern}
		if strings.ContainsAny(s.path, "*?[") {
			paths, _ = filepath.Glob(pattern) // A bad pattern matches nothing.
			paths = slices.DeleteFunc(paths, isNamed)
		}
		for _, path := range paths {
			if err := writeSysctl(path, s.value); err != nil && !s.optional {
				errs = append(errs, &fs.PathError{Op: "write", Path: path, Err: err})
			}
		}
	}
	return errors.Join(errs...)
}

// writeSysctl avoids os.File, which takes three times the system calls.
func writeSysctl(path, value string) error {
	fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	_, err = syscall.Write(fd, []byte(value+"\n"))
	return err
}
