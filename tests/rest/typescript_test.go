package rest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestGeneratedClient(t *testing.T) {
	rig.Isolate(t, func(*rig.Namespace) {
		h := rig.New(t)
		token := strings.TrimSpace(h.Run("mcp", "token", "program"))
		url := h.Serve("serve", "--http", "0")

		project := newProject(t)
		run := func(program string, args ...string) string {
			t.Helper()
			cmd := exec.CommandContext(t.Context(), program, args...)
			cmd.Dir = project
			output, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("%s: %v\n%s", program, err, output)
			}
			return string(output)
		}
		run("node_modules/.bin/openapi-typescript", url+"/openapi.json", "--output", "mirage.d.ts")
		run("node_modules/.bin/tsc", "--strict", "--target", "es2022", "--module", "nodenext",
			"--lib", "es2022,dom,dom.iterable,dom.asynciterable", "--skipDefaultLibCheck", "program.ts")
		rig.Contains(t, run("node", "program.js", url, token), "all is well")
	})
}

// newProject returns a folder for the generated files, which has the program and its packages.
func newProject(t *testing.T) string {
	project := t.TempDir()
	for _, name := range []string{"package.json", "program.ts"} {
		content, err := os.ReadFile(name)
		rig.Must(t, err)
		rig.Must(t, os.WriteFile(filepath.Join(project, name), content, 0o600))
	}
	packages := filepath.Join(rig.Checkout(), "tests", "rest", "node_modules")
	if _, err := os.Stat(packages); err != nil {
		t.Fatalf("%v: run `make setup` first", err)
	}
	rig.Must(t, os.Symlink(packages, filepath.Join(project, "node_modules")))
	return project
}
