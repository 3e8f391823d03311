package rig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// DebianRoot returns the path of a root tar of the host's Debian release with
// the essential packages and the given ones. It has apt only if asked for, and
// no documentation or locales. The tar is made once; do not change it.
func DebianRoot(t testing.TB, packages ...string) string {
	t.Helper()
	return DebianReleaseRoot(t, hostRelease(t), packages...)
}

// DeveloperRoot has apt, curl, git, make, rsync, SQLite and a C compiler. Tests share it, since
// each other set of packages costs most of a minute.
func DeveloperRoot(t testing.TB) string {
	t.Helper()
	return DebianRoot(t, "apt", "curl", "git", "libc6-dev", "make", "rsync", "sqlite3", "tcc")
}

// ServerRoot has systemd, SSH servers, sudo, and the programs that make and check file systems.
func ServerRoot(t testing.TB) string {
	t.Helper()
	return DebianRoot(t, "systemd-sysv", "openssh-server", "dropbear-bin", "sudo", "ca-certificates",
		"e2fsprogs", "xfsprogs", "btrfs-progs", "dosfstools", "lvm2", "cryptsetup-bin", "fdisk")
}

// DebianReleaseRoot is DebianRoot for the release with the given code name.
func DebianReleaseRoot(t testing.TB, release string, packages ...string) string {
	t.Helper()
	args := []string{
		"--variant=essential", "--format=tar",
		"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/man/*",
		"--dpkgopt=path-exclude=/usr/share/info/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=force-unsafe-io",
		`--customize-hook=cd "$1" && rm -rf usr/share/doc/* usr/share/info/* usr/share/locale/* ` +
			`etc/hostname etc/resolv.conf`,
	}
	if len(packages) > 0 {
		args = append(args, "--include="+strings.Join(slices.Sorted(slices.Values(packages)), ","))
	}
	name := fmt.Sprintf("debian-%s-%.6x.tar", release, sha256.Sum256([]byte(strings.Join(args, "\n"))))
	return CachedFixture(t, name, func(ctx context.Context, path string) error {
		sources, err := aptSources(ctx, hostRelease(t), release)
		if err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, "mmdebstrap", append(args, release, path, "-")...)
		cmd.Stdin = strings.NewReader(sources)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("mmdebstrap: %w\n%s", err, out)
		}
		return nil
	})
}

func hostRelease(t testing.TB) string {
	t.Helper()
	const script = `. /etc/os-release && [ "$ID" = debian ] && printf %s "$VERSION_CODENAME"`
	out, err := exec.CommandContext(t.Context(), "sh", "-c", script).Output()
	if err != nil {
		t.Fatalf("Debian fixtures need a Debian host: %v", err)
	}
	return string(out)
}

// aptSources returns a sources.list for release with the mirror that the host's
// apt uses for its own.
func aptSources(ctx context.Context, host, release string) (string, error) {
	out, err := exec.CommandContext(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)",
		"Release: "+host, "Component: main", "Identifier: Packages").Output()
	mirrors := strings.Fields(string(out))
	if err != nil || len(mirrors) == 0 {
		return "", errors.Join(fmt.Errorf("apt has no source for %s", host), err)
	}
	const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	return fmt.Sprintf("deb [signed-by=%s] %s %s main\n", keyring, mirrors[0], release), nil
}

// CachedFixture returns the path of a file or folder in $MIRAGE_TEST_CACHE, by
// default .cache in the checkout. The first test of any process to ask for it
// has build make it at the path it is given, while the others wait.
func CachedFixture(t testing.TB, name string, build func(ctx context.Context, path string) error) string {
	t.Helper()
	path, err := cachedFixture(t.Context(), name, build)
	if err != nil {
		t.Fatalf("fixture %s: %v", name, err)
	}
	return path
}

func cachedFixture(ctx context.Context, name string, build func(context.Context, string) error) (string, error) {
	dir := CacheDir()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	_, err = os.Stat(path)
	if err == nil {
		return path, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	// It is built under another name, so that an interrupted build is never taken for the fixture.
	partial := path + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := build(ctx, partial); err != nil {
		return "", err
	}
	return path, os.Rename(partial, path)
}
