package diskimage

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const limit = 32 << 20

// sample is 16 MiB of zeros with a partition table, noise and text in them.
func sample() []byte {
	disk := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(disk[1<<20 : 1<<20+300_000])
	copy(disk[9<<20-77:], bytes.Repeat([]byte("text "), 100_000))
	copy(disk[446+4:], "\xef")
	copy(disk[510:], "\x55\xaa")
	return disk
}

// derive runs a script that turns the sample, in the file raw, into the file in.
func derive(t testing.TB, script string) (in, out string) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "raw"), sample(), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "PATH=$PATH:/sbin; "+script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return filepath.Join(dir, "in"), filepath.Join(dir, "out")
}

func TestImport(t *testing.T) {
	for _, script := range []string{
		"cp --sparse=never raw in",
		"cp --sparse=always raw in",
		"xz -0 < raw > in",
		"zstd < raw > in",
		"qemu-img convert -O qcow2 raw in",
		"qemu-img convert -O qcow2 -c -o compat=0.10 raw in",
		"qemu-img convert -O qcow2 -c -o compression_type=zstd raw in",
		"qemu-img convert -O qcow2 -c -o cluster_size=2M raw in",
		"qemu-img convert -O qcow2 -o cluster_size=512,preallocation=metadata raw in",
		"qemu-img convert -O qcow2 raw in; qemu-img snapshot -c old in",
		"qemu-img convert -O qcow2 raw inner; gzip < inner > in",
	} {
		t.Run(script, func(t *testing.T) {
			in, out := derive(t, script)
			disk, err := Import(t.Context(), in, out, limit)
			if got, _ := os.ReadFile(out); err != nil || !bytes.Equal(got, sample()) || disk != (Disk{16 << 20, true}) {
				t.Fatalf("got %+v with other content, %v", disk, err)
			}
			if used := new(hostfs.Meter).Add(out); used > 2<<20 {
				t.Errorf("it takes %d bytes", used)
			}
		})
	}
}

func TestSystemPartition(t *testing.T) {
	for table, want := range map[string]bool{
		`label:gpt\n,1M,L\n,,U`: true,
		`label:gpt\n,,L`:        false,
		`label:dos\n,,L`:        false,
	} {
		in, out := derive(t, "truncate -s 8M in; printf '"+table+"\n' | sfdisk --no-tell-kernel in")
		if disk, err := Import(t.Context(), in, out, limit); err != nil || disk.EFI != want {
			t.Errorf("%s: got %+v, %v", table, disk, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		script string
		code   api.Code
		says   string
	}{
		{`qemu-img create -f qcow2 -F raw -b "$PWD/raw" in`, api.CodeInvalidArgument, "backing file"},
		{
			`qemu-img create -f qcow2 -F raw -b "$PWD/raw" inner; xz < inner > in`,
			api.CodeInvalidArgument, "backing file",
		},
		{"qemu-img convert -O qcow2 -o data_file=data raw in", api.CodeInvalidArgument, "external data file"},
		{"qemu-img convert -O qcow2 -o extended_l2=on raw in", api.CodeUnsupported, "subclusters"},
		{"qemu-img create -f qcow2 in 17T", api.CodeLimitExceeded, "32 MiB"},
		{"cp raw in; truncate -s 1T in", api.CodeLimitExceeded, "32 MiB"},
		{"truncate -s 33M raw; zstd < raw > in", api.CodeLimitExceeded, "32 MiB"},
		{"qemu-img convert -O qcow2 raw in; truncate -s -1000 in", api.CodeCorrupt, "incomplete"},
		{"qemu-img convert -O qcow2 -c raw in; truncate -s 400K in", api.CodeCorrupt, "incomplete"},
		{"gzip < raw | head -c 200000 > in", api.CodeCorrupt, "incomplete"},
		{"xz -0 < raw | head -c 200000 > in", api.CodeCorrupt, "incomplete"},
		{"gzip < raw | head -c 12 > in", api.CodeCorrupt, "incomplete"},
		{"qemu-img convert -O vmdk raw in", api.CodeUnsupported, "VMDK"},
		{"qemu-img convert -O vdi raw in", api.CodeUnsupported, "VDI"},
		{"echo '<html>' > in", api.CodeInvalidArgument, "no partition table"},
		{": > in", api.CodeInvalidArgument, "no partition table"},
		{"mkfifo in", api.CodeInvalidArgument, "regular file"},
		{"true", api.CodeNotFound, "no such file"},
	} {
		t.Run(test.script, func(t *testing.T) {
			in, out := derive(t, test.script)
			_, err := Import(t.Context(), in, out, limit)
			if !errdefs.Is(err, test.code) || !strings.Contains(err.Error(), test.says) {
				t.Errorf("got %v, want %s about %q", err, test.code, test.says)
			}
			if _, err := os.Stat(out); !errors.Is(err, fs.ErrNotExist) {
				t.Error("a part was left")
			}
		})
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, script := range []string{"cp raw in", "xz -0 < raw > in", "qemu-img convert -O qcow2 raw in"} {
		in, out := derive(t, script)
		if _, err := Import(ctx, in, out, limit); !errdefs.Is(err, api.CodeCancelled) {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestImportISO(t *testing.T) {
	in, out := derive(t, "xorriso -as mkisofs -o in raw")
	err := ImportISO(t.Context(), in, out)
	want, _ := os.ReadFile(in)
	if got, _ := os.ReadFile(out); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the copy differs, or %v", err)
	}
	_, err = Import(t.Context(), in, out+"2", limit)
	if err == nil || !strings.Contains(errdefs.From(err).Hint, "--iso") {
		t.Errorf("an ISO as a disk gave %v", err)
	}
	err = ImportISO(t.Context(), filepath.Join(in, "../raw"), out+"3")
	if err == nil || !strings.Contains(errdefs.From(err).Hint, "--disk") {
		t.Errorf("a disk as an ISO gave %v", err)
	}
}

func FuzzImport(f *testing.F) {
	in, _ := derive(f, "truncate -s 64K raw; qemu-img convert -O qcow2 -c -o cluster_size=512 raw in")
	seed, err := os.ReadFile(in)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		if err := os.WriteFile(dir+"/in", data, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Import(t.Context(), dir+"/in", dir+"/out", limit); errdefs.Is(err, api.CodeInternal) {
			t.Fatalf("unclassified: %v", err)
		}
	})
}
