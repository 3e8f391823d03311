package boot_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func greetingISO(t *testing.T) string {
	t.Helper()
	return rig.ScriptedImage(t, "iso.sh")
}

// sh runs a script with the arguments $1 and on, and returns its output.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	words := append([]string{"-ec", "PATH=$PATH:/sbin; " + script, "sh"}, args...)
	out, err := exec.CommandContext(t.Context(), "sh", words...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// derive returns a file of this test's own, which the script writes to $out.
func derive(t *testing.T, script string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a file, made")
	sh(t, "out=$1; shift; "+script, append([]string{path}, args...)...)
	return path
}

func write(t *testing.T, content string) string {
	t.Helper()
	return derive(t, `printf %s "$1" > "$out"`, content)
}
