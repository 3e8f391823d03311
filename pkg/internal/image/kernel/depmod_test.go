package kernel

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/debian"
)

// TestDebianKernel holds our indexes of the real kernel against depmod's.
func TestDebianKernel(t *testing.T) {
	archive := debian.Archive{Cache: cmp.Or(os.Getenv("MIRAGE_CACHE"), t.TempDir())}
	files, err := Ensure(t.Context(), archive, api.AMD64, writeAgent(t, "agent"))
	if err != nil {
		t.Fatal(err)
	}
	kernel, err := elf.Open(files.Kernel)
	if err != nil {
		t.Fatal(err)
	}
	defer kernel.Close()
	if kernel.Machine != elf.EM_X86_64 {
		t.Errorf("the kernel is for %v", kernel.Machine)
	}

	root := t.TempDir()
	sh(t, `mkdir -p "$1/lib/modules/6.0"; cd "$1/lib/modules/6.0"; debugfs -R 'rdump / .' "$2"`, root, files.Modules)
	const answers = `cd "$1/lib/modules/6.0"
		grep -hv '^#' modules.alias modules.symbols modules.softdep modules.devname
		awk '{ for (i = 1; i <= NF; i++) print $1, $i }' modules.dep
		modprobe -C /dev/null -d "$1" -S 6.0 -aD ext4 fs-xfs nf-nat unix crypto-sha256 char-major-10-200 \
			symbol:drm_dev_alloc pci:v00001AF4d00001000sv0sd0bc0sc0i0`
	ours := strings.Split(sh(t, answers, root), "\n")
	theirs := strings.Split(sh(t, `depmod -C /dev/null -b "$1" 6.0; `+answers, root), "\n")
	slices.Sort(ours)
	slices.Sort(theirs)
	if len(ours) != len(theirs) || len(ours) < 10_000 {
		t.Errorf("we have %d facts, and depmod has %d", len(ours), len(theirs))
	}
	for i := range min(len(ours), len(theirs)) {
		if ours[i] != theirs[i] {
			t.Fatalf("we have %q where depmod has %q", ours[i], theirs[i])
		}
	}
}

func TestModprobeReadsAnyIndex(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "lib/modules/6.0")
	sh(t, `mkdir -p "$1"`, dir)
	rapid.Check(t, func(r *rapid.T) {
		tree, want := moduleTree{modules: map[string]*module{}}, []string{}
		for i, alias := range rapid.SliceOfN(rapid.StringMatching(`[ab:~-]{1,5}`), 0, 30).Draw(r, "aliases") {
			name := fmt.Sprint("m", i)
			tree.modules[name] = &module{path: name + ".ko", aliases: []string{alias}}
			want = append(want, fmt.Sprintf("alias %s %s", normalizeAlias(alias), name))
		}
		for name, data := range tree.indexes() {
			if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
				r.Fatal(err)
			}
		}
		got := strings.Split(sh(t, `modprobe -C /dev/null -d "$1" -S 6.0 --showconfig`, root), "\n")
		got = slices.DeleteFunc(got, func(line string) bool { return !strings.HasPrefix(line, "alias ") })
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			r.Fatalf("modprobe sees %q, want %q", got, want)
		}
	})
}
