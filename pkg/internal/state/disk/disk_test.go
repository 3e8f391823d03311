package disk

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestQEMUAcceptsOurOverlays(t *testing.T) {
	dir := t.TempDir()
	run := func(program string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s %q: %v\n%s", program, args, err, output)
		}
	}
	// The base begins as a qcow2 file would, as a guest could make it.
	base := append([]byte("QFI\xfb"), bytes.Repeat([]byte{1}, 1<<20-4)...)
	const size = 5 << 40 // its L1 table takes two clusters
	if err := errors.Join(
		os.WriteFile(dir+"/base.raw", base, 0o600),
		NewOverlay(dir+"/a.qcow2", "base.raw", size),
		NewOverlay(dir+"/b.qcow2", "a.qcow2", size),
	); err != nil {
		t.Fatal(err)
	}
	run("qemu-io", "-f", "qcow2", "-c", "write -P 2 128k 4k", "a.qcow2")
	run("qemu-img", "check", "a.qcow2")
	layers := []string{"b.qcow2", "a.qcow2", "base.raw"}
	if chain, err := Chain(dir, "b.qcow2"); err != nil || !slices.Equal(chain, layers) {
		t.Fatalf("chain %q (%v)", chain, err)
	}
	run("qemu-io", "-f", "qcow2", "-c", "read -P 1 4k 4k", "-c", "read -P 2 128k 4k", "-c", "write 4608G 4k", "b.qcow2")
	run("qemu-img", "check", "b.qcow2")
}

func TestChainRefusesWhatLeavesItsFolderOrNeverEnds(t *testing.T) {
	for _, backing := range []string{"/etc/passwd", "../other.raw", "sub/other.raw", "top.qcow2", "missing.raw"} {
		dir := t.TempDir()
		if err := NewOverlay(filepath.Join(dir, "top.qcow2"), backing, 1<<20); err != nil {
			t.Fatal(err)
		}
		if _, err := Chain(dir, "top.qcow2"); !errdefs.Is(err, api.CodeCorrupt) {
			t.Errorf("%s: %v", backing, err)
		}
	}
}

func FuzzReadOverlay(f *testing.F) {
	path := filepath.Join(f.TempDir(), "seed.qcow2")
	err := NewOverlay(path, "base.raw", 1<<30)
	seed, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		f.Fatal(err)
	}
	f.Add(seed[:200])
	f.Fuzz(func(t *testing.T, data []byte) {
		_, backing, err := readOverlay(bytes.NewReader(data))
		if err == nil && backing != "" && filepath.Dir(filepath.Join("/vm", backing)) != "/vm" {
			t.Fatalf("accepted %q", backing)
		}
	})
}
