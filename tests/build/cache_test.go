package build

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestOnlyWhatChangedIsRepeated(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.write("Dockerfile", `FROM default AS make
COPY notes source /in/
RUN --mount=type=cache,target=/cache echo x >> /cache/runs && cp /cache/runs /runs && tr a-z A-Z < /in/source > /product

FROM default
ARG FLAVOUR=plain
COPY --from=make /product /product
RUN echo $FLAVOUR > /flavour && head -c 16 /dev/urandom | md5sum > /stamp
CMD ["cat", "/product", "/flavour"]
`)
	p.write("source", "one\n")
	p.write("notes", "first\n")
	rig.Equal(t, "the first build", p.build("app:1"), "FROM COPY RUN FROM ARG COPY RUN CMD")
	rig.Equal(t, "the image's command", p.Run("run", "--cold", "app:1"), "ONE\nplain\n")

	// No VM can start with this in QEMU's place.
	noVMs := p.sub(t)
	noVMs.write("qemu-system-x86_64", "#!/bin/sh\nexit 1\n")
	rig.Must(t, os.Chmod(filepath.Join(noVMs.dir, "qemu-system-x86_64"), 0o755))
	rig.Must(t, os.Link(filepath.Join(noVMs.dir, "qemu-system-x86_64"), filepath.Join(noVMs.dir, "qemu-system-aarch64")))
	noVMs.Env = append(noVMs.Env, "PATH="+noVMs.dir)
	noVMs.dir = p.dir
	p.write("source", "one\n") // another time alone is no change
	rig.Equal(t, "a rebuild", noVMs.build("app:1"), "")
	if noVMs.Try("build", p.dir, "-t", "app:1", "--build-arg", "FLAVOUR=new").Code == 0 {
		t.Error("a step ran without QEMU")
	}

	p.write("notes", "second\n")
	rig.Equal(t, "after a change that leaves the product alone", p.build("app:1"), "COPY RUN")
	rig.Equal(t, "with another argument", p.build("app:2", "--build-arg", "FLAVOUR=hot"), "RUN CMD")
	p.write("source", "two\n")
	rig.Equal(t, "after a change of the source", p.build("app:1"), "COPY RUN COPY RUN CMD")
	p.check("app:1", `grep TWO /product; grep plain /flavour`)
	p.check("app:2", `grep ONE /product; grep hot /flavour`)

	rig.Equal(t, "the first stage alone", p.build("make", "--target", "make"), "")
	p.check("make", `test $(wc -l < /runs) = 3; test ! -e /cache`)
	rig.Equal(t, "without the cache", p.build("make", "--target", "make", "--no-cache"), "FROM COPY RUN")
	p.check("make", `test $(wc -l < /runs) = 1`)

	rig.Equal(t, "on a larger disk", p.build("make", "--target", "make", "--disk-size", "100G"), "")
	rig.Equal(t, "on a smaller one", p.build("make", "--target", "make", "--disk-size", "1G"), "COPY RUN")

	if cacheBytes(p.Home) == 0 {
		t.Error("df shows no build cache")
	}
	rig.Contains(t, p.Run("prune"), "build cache")
	rig.Equal(t, "items after a prune", len(rig.Glob(t, p.Path("build-cache", "*", "*"))), 0)
	p.check("app:1", "grep TWO /product")

	p.Configure("build_cache = \"0\"\n" + smallMachine)
	p.build("make", "--target", "make")
	rig.Equal(t, "items without room", len(rig.Glob(t, p.Path("build-cache", "*", "*"))), 0)
	p.check("make", "grep TWO /product")
}

func cacheBytes(h *rig.Home) int64 {
	for _, row := range rig.JSON[api.DiskUsageResult](h, "df").Usage {
		if row.Kind == "build-cache" {
			return row.Bytes
		}
	}
	return 0
}

func TestALongStageKeepsAShortChain(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	const steps = 36
	p.write("Dockerfile", "FROM default\n"+strings.Repeat("RUN echo x >> /count\n", steps))
	p.build("long")
	p.check("long", `test $(wc -l < /count) = 36`)
	if layers := rig.Glob(t, p.Path("images", "long", "*.qcow2")); len(layers) == 0 || len(layers) > 24 {
		t.Errorf("the image has %d layers", len(layers))
	}
}
