package gitbridge

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"} {
		_ = os.Setenv(name, os.DevNull)
	}
	_ = os.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	_ = os.Setenv("GIT_ADVICE", "0")
	os.Exit(m.Run())
}

// prelude has what the scripts of the tests share.
const prelude = `
commit() { mkdir -p "$(dirname "$1")"; echo "${2:-$1}" >> "$1"; git add "$1"; git commit -qm "Change $1"; }
repo() { git init -q $2 "$1"; (cd "$1"; seq 80 > long; commit long; commit dir/a; commit long; git tag -am v1 v1); }
`

// rig is a host folder, and a folder that a real agent treats as the guest's copy.
type rig struct {
	Place
	t *testing.T
	// base is the folder above Host.
	base string
	sent Sent
}

// newRig runs a script that must make the folder "host".
func newRig(t *testing.T, script string) *rig {
	t.Helper()
	base := gittest.Folder(t, t.TempDir(), prelude+script)
	return &rig{t: t, base: base, Place: Place{
		Host:    filepath.Join(base, "host"),
		Guest:   gittest.Folder(t, t.TempDir(), ""),
		Agent:   agenttest.Start(t),
		TempDir: t.TempDir(),
	}}
}

func (r *rig) onHost(script string) string {
	r.t.Helper()
	return gittest.Sh(r.t, r.Host, prelude+script)
}

func (r *rig) inGuest(script string) string {
	r.t.Helper()
	return gittest.Sh(r.t, r.Guest, prelude+script)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// copyFiles does the caller's part: it copies the working files, and finds nested repositories.
func (r *rig) copyFiles() {
	r.t.Helper()
	r.Nested = nil
	var files []string
	r.must(filepath.WalkDir(r.Host, func(path string, entry fs.DirEntry, err error) error {
		name, _ := r.relative(path)
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git" && entry.IsDir():
			r.Nested = append(r.Nested, filepath.Dir(name))
			return fs.SkipDir
		case entry.Name() == ".git":
			r.Nested = append(r.Nested, filepath.Dir(name))
		case !entry.IsDir() && !r.leavesOut(name):
			files = append(files, name)
		}
		return nil
	}))
	list := filepath.Join(r.base, "list")
	r.must(os.WriteFile(list, []byte(strings.Join(files, "\n")), 0o600))
	r.onHost("tar -c --format=posix -T " + list + " | tar -x -C " + r.Guest)
}

func (r *rig) send() *rig {
	r.t.Helper()
	r.copyFiles()
	sent, err := Send(r.t.Context(), r.Place, r.sent.Fingerprint)
	r.must(err)
	r.sent = sent
	return r
}

func (r *rig) update() {
	r.t.Helper()
	r.copyFiles()
	sent, err := Update(r.t.Context(), r.Place, r.sent.Fingerprint)
	r.must(err)
	r.sent = sent
}

// agree checks that a script prints the same on both sides.
func (r *rig) agree(script string) {
	r.t.Helper()
	if host, guest := r.onHost(script), r.inGuest(script); host != guest {
		r.t.Errorf("%s gives on the host\n%s\nand in the guest\n%s", script, host, guest)
	}
}

// expectNotice checks that there is one notice with a text, or none if that is empty.
func (r *rig) expectNotice(text string) {
	r.t.Helper()
	all := strings.Join(r.sent.Notices, "\n")
	if len(r.sent.Notices) != min(len(text), 1) || !strings.Contains(all, text) {
		r.t.Errorf("the notices are %q, want %q", r.sent.Notices, text)
	}
}

// guestHoldsSecret reports whether the word SECRET is in any file or object of the guest.
func (r *rig) guestHoldsSecret() bool {
	r.t.Helper()
	return strings.Contains(r.inGuest(`find . -type f -exec cat {} +
		for repository in $(find . -name .git); do
			git --git-dir=$repository cat-file --batch-all-objects --batch
		done`), "SECRET")
}

func (r *rig) expectSoundGuest() {
	r.t.Helper()
	if output := r.inGuest("git fsck --strict --no-dangling --no-progress"); output != "" {
		r.t.Errorf("git fsck says in the guest:\n%s", output)
	}
}

func leaveOut(names ...string) func(string) bool {
	return func(path string) bool { return setOf(names)[path] }
}
