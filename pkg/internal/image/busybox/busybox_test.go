package busybox

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/debian/debiantest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestEveryAppletIsLinked(t *testing.T) {
	dir := t.TempDir()
	archive := debian.Archive{Cache: cmp.Or(os.Getenv("MIRAGE_CACHE"), t.TempDir())}
	if _, err := WriteDisk(t.Context(), archive, vm.HostArch, filepath.Join(dir, "disk"), 64); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `PATH=$PATH:/sbin LC_ALL=C; export LC_ALL
		e2fsck -fn disk
		debugfs -R 'rdump /usr/bin .' disk
		{ bin/busybox --list; echo nohup; echo busybox-shared; } | sort -u > listed
		ls bin | diff listed -
		test "$(bin/echo ran)" = ran
		# The shell finds every applet that was not renamed, and so their list is still in order.
		PATH=/none bin/sh -c 'for name; do type "$name" >/dev/null || echo "$name"; done' sh $(cat listed) > files
		grep -qx ping files
		while read -r name; do test "$(readlink "bin/$name")" != busybox-shared; done < files`)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestOneDownloadServesEveryHome(t *testing.T) {
	mirror := debiantest.New(t, api.ARM64, debiantest.Package{
		Name:  "busybox-static",
		Files: map[string]string{"usr/bin/busybox": "[\x00[[\x00sh\x00"},
	})
	for range 2 {
		disk := filepath.Join(t.TempDir(), "disk")
		if _, err := WriteDisk(t.Context(), mirror.Archive, api.ARM64, disk, 100); err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(disk); err != nil || info.Size() != 100<<20 {
			t.Fatalf("the disk is %v, %v", info, err)
		}
	}
	if count := mirror.Requests(".deb"); count != 1 {
		t.Errorf("%d downloads", count)
	}
}

func TestPackageWithoutBusybox(t *testing.T) {
	mirror := debiantest.New(t, api.ARM64, debiantest.Package{Name: "busybox-static"})
	_, err := WriteDisk(t.Context(), mirror.Archive, api.ARM64, filepath.Join(t.TempDir(), "disk"), 100)
	if !errdefs.Is(err, api.CodeUnsupported) {
		t.Fatalf("got %v", err)
	}
}

func FuzzApplets(f *testing.F) {
	f.Add([]byte("code[\x00[[\x00ls\x00sh\x00zcat\x00usage\x00"))
	f.Add([]byte("[\x00[[\x00sh\x00z/../x\x00"))
	f.Fuzz(func(t *testing.T, program []byte) {
		if names := applets(program); !slices.IsSorted(names) || strings.Contains(strings.Join(names, ""), "/") {
			t.Fatalf("got %q", names)
		}
	})
}
