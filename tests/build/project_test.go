package build

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// project is a context with a home to build it in.
type project struct {
	*rig.Home
	t   *testing.T
	dir string
}

// smallMachine keeps the builders and the runs of these tests quick.
const smallMachine = "[sizes.linux]\ncpus = 1\nmemory = \"512M\"\n"

func newProject(t *testing.T) project {
	t.Helper()
	h := rig.New(t)
	h.Configure(smallMachine)
	return project{Home: h, t: t, dir: t.TempDir()}
}

// sub returns an empty context in the same home, for a sub-test.
func (p project) sub(t *testing.T) project { return project{Home: p.In(t), t: t, dir: t.TempDir()} }

func (p project) write(name, content string) {
	p.t.Helper()
	path := filepath.Join(p.dir, name)
	rig.Must(p.t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(p.t, os.WriteFile(path, []byte(content), 0o644))
}

// build returns the first word of each step that was not cached.
func (p project) build(name string, flags ...string) (taken string) {
	p.t.Helper()
	var words []string
	for _, step := range rig.JSON[api.ImageBuildResult](p.Home, append([]string{"build", p.dir, "-t", name}, flags...)...).Steps {
		if !step.Cached {
			words = append(words, strings.Fields(step.Instruction)[0])
		}
	}
	return strings.Join(words, " ")
}

// check has a step run a shell line on an image, which is quicker than a boot. It must succeed.
func (p project) check(image, line string) {
	p.t.Helper()
	result := p.Pipe(strings.NewReader("FROM "+image+"\nRUN set -ex; "+line+"\n"), "build", "-", "-t", "check")
	if result.Code != 0 {
		p.t.Errorf("in %s:\n%s", image, result.Stderr)
	}
}
