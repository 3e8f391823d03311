package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/debian/debiantest"
)

var armImage = append(make([]byte, 0x38), "ARMd and the kernel"...)

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

func zboot(payload []byte) []byte {
	header := make([]byte, 64)
	copy(header, "MZ\x00\x00zimg")
	binary.LittleEndian.PutUint32(header[8:], 64)
	binary.LittleEndian.PutUint32(header[12:], uint32(len(payload)))
	return slices.Concat(header, payload, []byte("more of the EFI program"))
}

// object returns an ELF file with one section, .modinfo.
func object(info ...string) []byte {
	names, modinfo := "\x00.shstrtab\x00.modinfo\x00", strings.Join(info, "\x00")
	const headers = 64 + 3*64
	file, _ := binary.Append(nil, binary.LittleEndian, elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Version: 1, Shoff: 64, Shentsize: 64, Shnum: 3, Shstrndx: 1,
	})
	file, _ = binary.Append(file, binary.LittleEndian, []elf.Section64{
		{},
		{Name: 1, Type: uint32(elf.SHT_STRTAB), Off: headers, Size: uint64(len(names))},
		{Name: 11, Type: uint32(elf.SHT_PROGBITS), Off: headers + uint64(len(names)), Size: uint64(len(modinfo))},
	})
	return append(file, names+modinfo...)
}

// mockKernel is packed as Debian 13 packs its kernels.
func mockKernel(t *testing.T) *debiantest.Mirror {
	const modules = "usr/lib/modules/6.12-arm64/kernel/"
	signed := func(info ...string) string {
		signature := "abc" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x03" + "~Module signature appended~\n"
		return string(debiantest.XZ(t, append(object(info...), signature...)))
	}
	return debiantest.New(t, api.ARM64,
		debiantest.Package{Name: "linux-image-arm64", Depends: "linux-base (>= 4), linux-image-6.12-arm64 (= 1)"},
		debiantest.Package{Name: "linux-image-6.12-arm64", Files: map[string]string{
			"boot/vmlinuz-6.12-arm64":    string(zboot(gzipped(armImage))),
			modules + "fs/ext4.ko.xz":    signed("depends=jbd2,crc-16"),
			modules + "fs/jbd2.ko.xz":    signed("depends=crc-16"),
			modules + "lib/crc-16.ko.xz": signed("depends="),
			modules + "fs/fuse.ko.xz":    signed("alias=fs-fuse"),
		}},
	)
}

func writeAgent(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "agent")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// sh runs a script with the arguments $1 and on, and returns its output.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "sh",
		append([]string{"-ec", "PATH=$PATH:/sbin; " + script, "sh"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return string(out)
}

func TestEnsure(t *testing.T) {
	mirror, agent := mockKernel(t), writeAgent(t, "agent")
	ensure := func(agent string) Files {
		files, err := Ensure(t.Context(), mirror.Archive, api.ARM64, agent)
		if err != nil {
			t.Error(err)
		}
		return files
	}
	expectDownloads := func(want int) {
		t.Helper()
		releases, packages := mirror.Requests("InRelease"), mirror.Requests(".deb")
		if releases != want || packages != want {
			t.Errorf("%d lists and %d packages were downloaded, want %d of each", releases, packages, want)
		}
	}

	results := make([]Files, 8)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i] = ensure(agent) })
	}
	group.Wait()
	expectDownloads(1)
	if len(slices.Compact(results)) != 1 || t.Failed() {
		t.Fatalf("first runs disagree: %v", results)
	}
	files := results[0]

	for script, want := range map[string]string{
		`cat "$1"`: string(armImage),
		`cpio -it < "$2" | xargs`: "init dev dev/console dev/null " +
			"modules modules/crc-16.ko " +
			"modules/jbd2.ko modules/ext4.ko modules/order\n",
		`cpio -i --to-stdout init '*der' <"$2"`:                        "agentcrc-16.ko\njbd2.ko\next4.ko\n",
		`cpio -i --to-stdout '*/jbd2.ko' <"$2"`:                        string(object("depends=crc-16")),
		`e2fsck -fn "$3" >&2; debugfs -R 'cat kernel/fs/fuse.ko' "$3"`: string(object("alias=fs-fuse")),
		`debugfs -R 'cat modules.dep' "$3" | grep ext4`: "kernel/fs/ext4.ko: " +
			"kernel/fs/jbd2.ko kernel/lib/crc-16.ko\n",
	} {
		if got := sh(t, script, files.Kernel, files.Initrd, files.Modules); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}

	if again := ensure(writeAgent(t, "agent")); again != files {
		t.Errorf("a copy of the agent changed %v to %v", files, again)
	}
	newer := ensure(writeAgent(t, "newer"))
	if newer.Initrd == files.Initrd || newer.Kernel != files.Kernel || newer.Modules != files.Modules {
		t.Errorf("a new agent changed %v to %v", files, newer)
	}
	expectDownloads(1)

	for i, damage := range []string{
		`rm -r "$1"`,
		`rm "$1"/*/*.kernel`,
		`chmod +w "$1"/*/*.modules; truncate -s 1 "$1"/*/*.modules`,
	} {
		sh(t, damage, mirror.Archive.Cache)
		files = ensure(agent)
		sh(t, `test -s "$1"; test -s "$2"; e2fsck -fn "$3"`, files.Kernel, files.Initrd, files.Modules)
		expectDownloads(2 + i)
	}
}

// Debian 14 spreads a kernel over three packages, and has nothing in /boot.
func TestAKernelInSeveralPackages(t *testing.T) {
	const release = "7.2+deb14-arm64"
	const modules = "usr/lib/modules/" + release + "/"
	mirror := debiantest.New(t, api.ARM64,
		debiantest.Package{Name: "linux-image-arm64", Depends: "linux-base-arm64, linux-image-" + release},
		debiantest.Package{
			Name: "linux-image-" + release,
			Depends: "dracut | initramfs-tools, linux-base (>= 4), linux-base-" + release +
				" (= 1), linux-binary-" + release + " (= 1), linux-modules-" + release + " (= 1)",
		},
		debiantest.Package{Name: "linux-base-" + release, Files: map[string]string{
			modules + "modules.builtin": "kernel/fs/proc.ko\n",
		}},
		debiantest.Package{Name: "linux-binary-" + release, Files: map[string]string{
			modules + "vmlinuz": string(zboot(gzipped(armImage))),
		}},
		debiantest.Package{Name: "linux-modules-" + release, Depends: "kmod", Files: map[string]string{
			modules + "kernel/fs/ext4.ko": string(object("depends=")),
		}},
	)
	files, err := Ensure(t.Context(), mirror.Archive, api.ARM64, writeAgent(t, "agent"))
	if err != nil {
		t.Fatal(err)
	}
	for script, want := range map[string]string{
		`cat "$1"`:                              string(armImage),
		`cpio -i --to-stdout '*/order' <"$2"`:   "ext4.ko\n",
		`debugfs -R 'cat modules.builtin' "$3"`: "kernel/fs/proc.ko\n",
		`debugfs -R 'cat vmlinuz' "$3"`:         "",
	} {
		if got := sh(t, script, files.Kernel, files.Initrd, files.Modules); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestBadPackageLeavesNothing(t *testing.T) {
	mirror := debiantest.New(t, api.ARM64,
		debiantest.Package{Name: "linux-image-arm64", Depends: "linux-image-6-arm64"},
		debiantest.Package{
			Name:  "linux-image-6-arm64",
			Files: map[string]string{"lib/modules/6/kernel/a.ko": "no ELF"},
		},
	)
	if _, err := Ensure(t.Context(), mirror.Archive, api.ARM64, writeAgent(t, "")); !errdefs.Is(err, api.CodeCorrupt) {
		t.Errorf("got %v", err)
	}
	if left := sh(t, `ls -A "$1"/kernel*`, mirror.Archive.Cache); left != "" {
		t.Errorf("left %s", left)
	}
}

func FuzzUnpackImage(f *testing.F) {
	f.Add(zboot(gzipped(armImage)))
	f.Add(gzipped(armImage))
	f.Add(append(make([]byte, 0x202), "HdrS"...))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if image, err := unpackImage(packed, api.ARM64); err == nil && !has(image, 0x38, "ARMd") {
			t.Fatalf("accepted %q", image)
		}
	})
}

func FuzzModule(f *testing.F) {
	f.Add(object("depends=a,b", "alias=char-major-10-229", "alias=devname:fuse", "softdep=pre: c"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseModule("a.ko", stripSignature(data))
		if err != nil {
			return
		}
		tree := moduleTree{modules: map[string]*module{"a": m}}
		if dep := string(tree.indexes()["modules.dep"]); dep != "a.ko:\n" {
			t.Fatalf("modules.dep is %q", dep)
		}
	})
}
