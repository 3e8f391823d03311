package nested

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// outer is the name of the emulated guest that serves as a host.
const outer = "outer"

// startOuter boots that guest, and returns a home whose commands run in it. There
// alone is MIRAGE_ACCEL kvm.
func startOuter(t *testing.T) (host, inner *rig.Home) {
	host = rig.New(t)
	host.Run("image", "import", outerRoot(t, host), "debian")
	host.Run("create", outer, "--image", "debian", "--cpus", "1", "--memory", "3G", "--start")
	// QEMU emulates AMD's virtualization, whoever made the host's processor.
	host.Sh(outer, `/run/mirage/modprobe kvm_amd && echo 'network = "none"' >/root/.mirage/config.toml`)
	// On a host that is a VM, the default transport is serial.
	host.Sh(outer, `echo 'transport = "vsock"' >>/root/.mirage/config.toml`)

	inner = host.In(t)
	inner.Prefix = []string{rig.Bin(t, "mirage"), "exec", outer, "-i", "-e", "MIRAGE_ACCEL=kvm", "--"}
	return host, inner
}

// outerRoot returns a root tar of Debian with QEMU, this build of Mirage at the
// path that it has here, and all that Mirage would otherwise download.
func outerRoot(t *testing.T, h *rig.Home) string {
	h.Run("create", "fills-the-cache")
	extra := map[string]string{} // from paths in the guest to paths here
	for _, name := range []string{"mirage", "mirage-supervisor", "mirage-guest"} {
		extra[rig.Bin(t, name)] = rig.Bin(t, name)
	}
	for _, pattern := range []string{"kernel*-amd64/linux-*", "kernel*-amd64/build.json", "busybox*-amd64/*"} {
		paths, _ := filepath.Glob(filepath.Join(rig.CacheDir(), "mirage", pattern))
		for _, path := range paths {
			extra["root/.mirage/cache/"+filepath.Base(filepath.Dir(path))+"/"+filepath.Base(path)] = path
		}
	}
	root, err := os.Create(filepath.Join(t.TempDir(), "root.tar"))
	rig.Must(t, err)
	defer root.Close()
	w := tar.NewWriter(root)
	rig.Must(t, copyEntries(w, rig.DebianReleaseRoot(t, "trixie", "qemu-system-x86", "qemu-utils")))
	for name, path := range extra {
		rig.Must(t, addFile(w, name, path))
	}
	rig.Must(t, w.Close())
	return root.Name()
}

func copyEntries(w *tar.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	entries := tar.NewReader(file)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(w, entries); err != nil {
			return err
		}
	}
}

func addFile(w *tar.Writer, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := w.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o755}); err != nil {
		return err
	}
	_, err = io.Copy(w, file)
	return err
}
