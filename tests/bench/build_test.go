//go:build bench

package bench

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// TestBuild builds on Debian, with a context of 2,000 files. A builder has the size of any Linux VM.
func TestBuild(t *testing.T) {
	h := rig.New(t)
	bare := newBareGuest(t, h)
	h.Run("image", "import", rig.DeveloperRoot(t), "debian")
	context := t.TempDir()
	for i := range 2000 {
		path := filepath.Join(context, "src", fmt.Sprint(i/50), fmt.Sprint(i))
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Must(t, os.WriteFile(path, []byte(strings.Repeat(rand.Text(), 200)), 0o644))
	}
	build := func(lines ...string) func() {
		text := "FROM debian\n" + strings.Join(lines, "\n")
		rig.Must(t, os.WriteFile(filepath.Join(context, "Dockerfile"), []byte(text), 0o644))
		h.AwaitQuiet()
		return func() { h.Run("build", context, "-t", "app") }
	}
	tenNewSteps := func() (lines []string) {
		for range 10 {
			lines = append(lines, "RUN echo "+rand.Text()+" > /file")
		}
		return lines
	}

	h.Run("run", "--cold", "--", "true") // makes the default image and the kernel
	first := timed(build(tenNewSteps()...))
	var b, cold, coldDebian, ten, last, unchanged samples
	project := append([]string{"WORKDIR /src", "COPY . ."}, tenNewSteps()...)
	rig.Must(t, os.WriteFile(filepath.Join(context, ".dockerignore"), []byte("Dockerfile\n"), 0o644))
	build(project...)()
	for range 7 {
		h.AwaitQuiet()
		b = append(b, bare.cold())
		cold = append(cold, timed(func() { h.Run("run", "--cold", "--", "true") }))
		coldDebian = append(coldDebian, timed(func() { h.Run("run", "debian", "--cold", "--", "true") }))
		ten = append(ten, timed(build(tenNewSteps()...)))
		project[len(project)-1] = "RUN echo " + rand.Text() + " > /file"
		last = append(last, timed(build(project...)))
		unchanged = append(unchanged, timed(build(project...)))
	}
	report(t, row{Measure: "B: bare QEMU, cold start to first command", Figure: b.String()})
	within(t, "A rebuild with nothing changed", unchanged, "B", b, 0.1, "B/10")
	within(t, "A rebuild with the last step changed", last, "cold", cold, 1, "1 cold run")
	within(t, "Ten trivial `RUN` steps", ten, "cold", cold, 2, "2 cold runs")
	within(t, "The same as a home's first build, which boots a builder", samples{first}, "cold", cold, 2, "2 cold runs")
	within(t, "The same, against a VM of the builder's size", samples{first}, "cold", coldDebian, 2, "2 cold runs")
}
