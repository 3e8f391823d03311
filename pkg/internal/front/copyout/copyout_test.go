package copyout

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// site has a person's checkout in host/, and in guest/ the copy that a guest works on.
type site struct {
	*testing.T
	dir  string
	home store.Home
}

func newSite(t *testing.T, onHost, inGuest string) site {
	t.Setenv("MIRAGE_HOME", t.TempDir())
	home, err := store.Open()
	must(t, err)
	dir := gittest.Folder(t, t.TempDir(), `mkdir host; cd host; git init -q; mkdir .vscode
		echo old | tee same edited .vscode/settings.json >/dev/null; git add .; git commit -qm first
		cp -a . ../guest; `+onHost+"\ncd ../guest; "+inGuest)
	return site{t, dir, home}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// copy takes paths as `mirage cp` does.
func (s site) copy(from, to string, options Options) (Outcome, error) {
	var stream bytes.Buffer
	_, err := archive.Pack(&stream, archive.Source{Path: s.dir + "/guest/" + from})
	must(s.T, err)
	staged, _, err := archive.Stage(&stream, archive.Target{Path: filepath.Join(s.TempDir(), "copy")})
	must(s.T, err)
	options.Home, options.Target = s.home, archive.Target{Path: s.dir + "/host/" + to, Name: archive.NameOf(from)}
	return Land(s.Context(), staged, options)
}

func (s site) expect(script, want string) {
	s.Helper()
	if got := strings.Join(strings.Fields(gittest.Sh(s, s.dir+"/host", script)), " "); got != want {
		s.Errorf("%s: got %q, want %q", script, got, want)
	}
}

func skipped(outcome Outcome) (paths []string) {
	for _, skip := range outcome.Skipped {
		paths = append(paths, skip.Path)
	}
	return paths
}

func TestACopyOntoACheckoutLosesNothing(t *testing.T) {
	s := newSite(t, "git commit -q --allow-empty -m mine; echo mine > edited",
		"echo theirs | tee edited new .mcp.json .git/hooks/update >/dev/null; git add .; git commit -qm theirs")
	const everything = "find . -type f | sort | xargs cksum | cksum"
	before := strings.TrimSpace(gittest.Sh(t, s.dir+"/host", everything))
	planned, err := s.copy(".", "", Options{DryRun: true})
	must(t, err)
	s.expect(everything, before)

	done, err := s.copy(".", "", Options{})
	must(t, err)
	for _, outcome := range []Outcome{planned, done} {
		if !slices.Equal(outcome.Replaced, []string{s.dir + "/host/edited"}) || outcome.Files != 3 ||
			!slices.Equal(skipped(outcome), []string{".git", ".mcp.json"}) ||
			!slices.Equal(outcome.Diverged, []string{".git"}) {
			t.Errorf("got %+v", outcome)
		}
	}
	s.expect("cat edited new; git log --format=%s; ls .mcp.json .git/hooks/update 2>/dev/null || true",
		"theirs theirs mine first")
	s.expect("cat "+done.Trash.Files()[0].Kept, "mine")
}

func TestCommitsOnTheHostAloneAreNoDivergence(t *testing.T) {
	outcome, err := newSite(t, "git commit -q --allow-empty -m mine", "true").copy(".", "", Options{})
	if err != nil || len(outcome.Diverged) > 0 || outcome.Files != 2 {
		t.Errorf("got %+v and %v", outcome, err)
	}
}

func TestANewRepositoryArrivesWholeAndRunsNothing(t *testing.T) {
	s := newSite(t, "true", `git commit -q --allow-empty -m theirs; git clone -q --bare . bare
		for dir in .git bare; do
			echo planted > $dir/hooks/update; git config -f $dir/config core.fsmonitor planted
		done`)
	for from, to := range map[string]string{".": "deep/er", ".git": "guest.git", "bare": ""} {
		outcome, err := s.copy(from, to, Options{})
		must(t, err)
		s.expect("cd "+outcome.Landing+"; git log --format=%s; git fsck", "theirs first")
		if len(outcome.Protected) < 2 {
			t.Errorf("%s: only %+v was named", from, outcome.Protected)
		}
	}
	s.expect("grep -rl planted . || true", "")
}

func TestAProtectedTargetIsRefused(t *testing.T) {
	s := newSite(t,
		"mkdir -p half/objects; echo 'ref: refs/heads/main' > half/HEAD; printf '[core]\\npager = x' > half/config",
		"echo planted > f")
	for _, to := range []string{
		".mcp.json", ".VSCode/tasks.json", ".vscode", ".git/hooks/update", ".git/config", ".git/HEAD",
		"new/.git/hooks/x", "half/refs/x",
	} {
		_, err := s.copy("f", to, Options{})
		if !errdefs.Is(err, api.CodeDenied) || !strings.Contains(errdefs.From(err).Hint, "--writable") {
			t.Errorf("%s: got %v", to, err)
		}
	}
	s.expect("grep -rl planted . || true", "")

	_, err := s.copy("f", ".git/hooks/update", Options{Writable: []string{".git/hooks/update"}})
	must(t, err)
	s.expect("cat .git/hooks/update", "planted")
}

func TestAConflictOfTypesChangesNothing(t *testing.T) {
	s := newSite(t, "mkdir later", "echo theirs | tee edited later >/dev/null")
	if _, err := s.copy(".", "", Options{}); !errdefs.Is(err, api.CodeAlreadyExists) {
		t.Errorf("got %v", err)
	}
	s.expect("cat edited", "old")
}

func TestModesSurviveTheStage(t *testing.T) {
	s := newSite(t, "true", "mkdir -p d/closed; touch d/closed/f; chmod 444 d/closed/f; chmod 555 d/closed")
	t.Cleanup(func() { _, _ = os.Chmod(s.dir+"/guest/d/closed", 0o755), os.Chmod(s.dir+"/host/d/closed", 0o755) })
	_, err := s.copy("d", "", Options{})
	must(t, err)
	s.expect("stat -c %a d/closed d/closed/f", "555 444")
}

func TestCheckTarget(t *testing.T) {
	s := newSite(t, "true", "true")
	for target, allowed := range map[string]bool{
		s.dir + "/host/new/deep": true, s.dir + "/host/same": true, s.dir + "/host": true,
		s.dir + "/host/same/below": false, s.dir + "/host/.envrc": false, "/proc/result": false, "/dev/null": false,
	} {
		if err := CheckTarget(archive.Target{Path: target, Name: "result"}, nil); (err == nil) != allowed {
			t.Errorf("%s: got %v", target, err)
		}
	}
}
