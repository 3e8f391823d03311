package rig

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// User is an account without privileges, with an empty home folder.
type User struct {
	Dir string

	t          testing.TB
	credential *syscall.Credential
}

// NewUser returns the account "nobody" when the tests run as root, and otherwise their
// own account. Its download cache begins as a copy of the tests', to save time.
func NewUser(t testing.TB) *User {
	t.Helper()
	dir, err := os.MkdirTemp("", "mirage-user-") // the parents of t.TempDir are private
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	home := &Home{Dir: dir + "/.mirage", t: t}
	t.Cleanup(home.cleanUp)
	u := &User{Dir: dir, t: t}

	New(t).Run("create", "fills-the-cache")
	script := `mkdir -m 700 "$1/.mirage" && cp -a "$2" "$1/.mirage/cache"`
	if realRoot() {
		u.credential = &syscall.Credential{Uid: 65534, Gid: 65534}
		script += ` && chown -R 65534:65534 "$1"`
	}
	setUp := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", dir, CacheDir()+"/mirage")
	if output, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return u
}

// Command returns a program to run as the user, with nothing of the tests' environment.
func (u *User) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir = u.Dir
	cmd.Env = []string{"HOME=" + u.Dir, "PATH=/usr/bin:/bin", "MIRAGE_ACCEL=" + AccelSetting()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.credential}
	return cmd
}

// Run runs a program, which must succeed, and returns all its output.
func (u *User) Run(program string, args ...string) string {
	u.t.Helper()
	output, err := u.Command(program, args...).CombinedOutput()
	if err != nil {
		u.t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

// In returns the same user for use in a subtest.
func (u *User) In(t testing.TB) *User { return &User{Dir: u.Dir, t: t, credential: u.credential} }

// realRoot tells root from a user who is root only in a namespace. Only the first
// user namespace maps all 4294967295 ids.
func realRoot() bool {
	ids, _ := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() == 0 && strings.Contains(string(ids), "4294967295")
}

// Under is Command behind a prefix, such as nsenter, that needs root's rights. The program
// itself runs without them.
func (u *User) Under(prefix []string, words ...string) *exec.Cmd {
	drop := []string{"unshare", "--map-user=65534", "--map-group=65534"}
	if u.credential != nil {
		drop = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	}
	words = slices.Concat(prefix, drop, words)
	cmd := u.Command(words[0], words[1:]...)
	cmd.SysProcAttr = nil
	return cmd
}
