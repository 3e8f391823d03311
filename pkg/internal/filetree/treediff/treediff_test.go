package treediff

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig"
)

// tree returns a new folder, in which a shell has run the script.
func tree(t *testing.T, script string) *os.Root {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
	shell.Dir = t.TempDir()
	rig.Must(t, shell.Run())
	root, err := os.OpenRoot(shell.Dir)
	rig.Must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return root
}

func compare(t *testing.T, before, after *os.Root, options Options) string {
	t.Helper()
	changes, err := Compare(t.Context(), before, after, options)
	rig.Must(t, err)
	var lines []string
	for _, change := range changes {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(change.Kind, " ", change.Path, " ", change.OldPath)))
	}
	return strings.Join(lines, "; ")
}

func TestWhatCountsAsAChange(t *testing.T) {
	const base = "mkdir d; echo 1 > d/f; touch -t 200001010000 d/f; ln -s d l; mkfifo p; "
	for script, want := range map[string]string{
		"touch d d/f p": "",
		"echo 2 > d/f; touch -t 200001010000 d/f": "modified /d/f",
		"chmod u+s d/f; chmod 711 d":              "modified /d; modified /d/f",
		"rm l; ln -s p l":                         "modified /l",
		"rm -r d":                                 "deleted /d; deleted /d/f",
		"rm -r d; ln -s / d":                      "modified /d; deleted /d/f",
		"rm l; mkdir l; touch l/f l.x":            "modified /l; added /l.x; added /l/f",
	} {
		rig.Equal(t, script, compare(t, tree(t, base), tree(t, base+script), Options{}), want)
	}

	marked := tree(t, base)
	rig.Must(t, unix.Setxattr(marked.Name()+"/d/f", "user.mark", []byte("x"), 0))
	rig.Equal(t, "an attribute", compare(t, tree(t, base), marked, Options{}), "modified /d/f")
}

func TestARenameKeepsInodeAndContent(t *testing.T) {
	before := tree(t, "echo 1 > moved; echo 2 > copied")
	after := tree(t, fmt.Sprintf("ln '%[1]s/moved' a; cp '%[1]s/copied' b", before.Name()))
	rig.Equal(t, "the changes", compare(t, before, after, Options{}), "renamed /a /moved; added /b; deleted /copied")
}

func TestOnlyAndSkip(t *testing.T) {
	after := tree(t, "mkdir -p a/b/mount a/bc run; touch a/b/f a/b/mount/f run/f")
	options := Options{Only: []string{"/a/b", "/run/f"}, Skip: []string{"/a/b/mount", "/run"}}
	rig.Equal(t, "the changes", compare(t, tree(t, ""), after, options), "added /a/b; added /a/b/f")
}
