package images

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig"
)

// sent is the result of an export or a push.
type sent struct {
	Digest  string
	Removed []struct{ Kind, Path, Volume string }
	Notices []string
}

func (s sent) removed() string {
	var lines []string
	for _, file := range s.Removed {
		lines = append(lines, strings.TrimSpace(file.Kind+" "+file.Path+" "+file.Volume)+"\n")
	}
	return strings.Join(lines, "")
}

// script runs shell code in a VM, with the functions of testdata.
func script(t *testing.T, h *rig.Home, name, code string) {
	t.Helper()
	whole := "set -e\n"
	for _, file := range []string{"canaries.sh", "layouts.sh"} {
		functions, err := os.ReadFile(filepath.Join("testdata", file))
		rig.Must(t, err)
		whole += string(functions)
	}
	h.Sh(name, whole+code)
}

// eachPiece reads all of a file but its holes, in pieces that overlap.
func eachPiece(t *testing.T, path string, visit func([]byte)) {
	t.Helper()
	const step, overlap = 1 << 20, 1 << 10
	file, err := os.Open(path)
	rig.Must(t, err)
	defer file.Close()
	buffer := make([]byte, step+overlap)
	for at := int64(0); ; at += step {
		at, err = file.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // only a hole is left
			return
		}
		rig.Must(t, err)
		n, err := file.ReadAt(buffer, at)
		if !errors.Is(err, io.EOF) {
			rig.Must(t, err)
		}
		visit(buffer[:n])
	}
}

// canariesIn returns the labels of the canaries in some files.
func canariesIn(t *testing.T, paths ...string) string {
	t.Helper()
	canary := regexp.MustCompile(`CANARY-[a-z]*`)
	labels := map[string]bool{}
	for _, path := range paths {
		eachPiece(t, path, func(piece []byte) {
			for _, found := range canary.FindAll(piece, -1) {
				labels[string(found)] = true
			}
		})
	}
	return strings.Join(slices.Sorted(maps.Keys(labels)), " ")
}

func holds(t *testing.T, path string, wanted []byte) (found bool) {
	t.Helper()
	eachPiece(t, path, func(piece []byte) { found = found || bytes.Contains(piece, wanted) })
	return found
}

// rawDisk returns the disk of a VM that came from a file or a registry, and has never run.
func rawDisk(t *testing.T, h *rig.Home, name string) string {
	t.Helper()
	disks := rig.Glob(t, h.Info(name).Dir+"/*.raw")
	disks = slices.DeleteFunc(disks, func(path string) bool {
		return strings.Contains(filepath.Base(path), "modules")
	})
	rig.Equal(t, "raw disks", len(disks), 1)
	return disks[0]
}

func giveSecret(t *testing.T, h *rig.Home) {
	t.Helper()
	stored := h.Pipe(strings.NewReader("value"), "secret", "set", "TOKEN", "--host", "api.test")
	rig.Equal(t, "secret set", stored.Code, 0)
}

// authorityOf returns pieces of a VM's authority, in PEM and in DER.
func authorityOf(t *testing.T, h *rig.Home, name string) [][]byte {
	t.Helper()
	text := h.Sh(name, "cat /usr/local/share/ca-certificates/mirage.crt")
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		t.Fatalf("the authority is %q", text)
	}
	return [][]byte{[]byte(strings.Split(text, "\n")[5]), block.Bytes[200:240]}
}

func wantNone(t *testing.T, path string, unwanted ...[]byte) {
	t.Helper()
	for _, piece := range unwanted {
		if holds(t, path, piece) {
			t.Errorf("%s holds %q", path, piece)
		}
	}
}

func TestDeletedDataStaysBehind(t *testing.T) {
	h, r, dir := newHome(t), startRegistry(t), t.TempDir()
	ownLayerCache(t, h)
	r.LogIn(t, h)
	h.Run("create", "source", "--disk-size", "64G", "--start")
	script(t, h, "source", "litter /root/files; used_swap /swap; swapon /swap; hold_deleted /root")
	// The canaries are now in a layer below the one that is written.
	h.Run("snapshot", "source", "below")
	script(t, h, "source", "litter /srv/files; canary trimmed 1000000 >/big; sync; rm /big")

	check := func(t *testing.T, name string) {
		h := h.In(t)
		disk := rawDisk(t, h, name)
		rig.Equal(t, "canaries", canariesIn(t, disk), "")
		tool(t, "/sbin/e2fsck", "-fn", disk)
		h.Run("start", name)
		h.Sh(name, "for dir in /root /srv; do cd $dir/files && md5sum -sc ../sums || exit; done; swapon /swap")
		h.Run("rm", "--force", "--purge", name)
	}
	exportAndCheck := func(t *testing.T, name string) sent {
		file := filepath.Join(dir, name)
		exported := rig.JSON[sent](h.In(t), "export", "source", file)
		h.In(t).Run("import", file, name)
		check(t, name)
		return exported
	}
	t.Run("running", func(t *testing.T) { exportAndCheck(t, "running") })

	h.Sh("source", "swapoff /swap; sync; fstrim /")
	h.Run("stop", "source")
	layers := rig.Glob(t, h.Info("source").Dir+"/*.qcow2")
	rig.Contains(t, canariesIn(t, layers...),
		"CANARY-large", "CANARY-small", "CANARY-open", "CANARY-swap", "CANARY-tail")
	before := tool(t, "cksum", layers...)
	t.Run("stopped", func(t *testing.T) {
		first := exportAndCheck(t, "stopped")
		again := rig.JSON[sent](h.In(t), "export", "source", filepath.Join(dir, "again"))
		rig.Equal(t, "the digest of the same disk", again.Digest, first.Digest)
	})

	h.Run("image", "commit", "source", "image")
	t.Run("pushed as a disk", func(t *testing.T) {
		h := h.In(t)
		h.Run("image", "push", "image", r.Host+"/disk:1", "--disk")
		h.Run("create", "pulled", "--image", r.Host+"/disk:1")
		check(t, "pulled")
	})
	t.Run("pushed as a container", func(t *testing.T) {
		h.In(t).Run("image", "push", "image", r.Host+"/files:1")
		swap := filepath.Join(umociRoot(t, r.get(t, "files:1")), "swap")
		rig.Equal(t, "canaries in the swap file", canariesIn(t, swap), "")
		rig.Equal(t, "it has its header", holds(t, swap, []byte("SWAPSPACE2")), true)
	})
	rig.Equal(t, "the source's layers", tool(t, "cksum", layers...), before)
}

// TestDeletedDataStaysBehindOnEveryLayout has one guest make a disk with real tools, and
// check it again after its journey.
func TestDeletedDataStaysBehindOnEveryLayout(t *testing.T) {
	h, dir := newHome(t), t.TempDir()
	giveSecret(t, h)
	h.Run("image", "import", rig.ServerRoot(t), "server")
	h.Run("create", "tools", "--image", "server", "--secret", "TOKEN", "--start")
	authority := authorityOf(t, h, "tools")
	script(t, h, "tools", "make_disk")
	fetch := func(name string) string {
		archive := strings.NewReader(h.Run("exec", "tools", "--", "tar", "-cSC", "/", name))
		rig.Must(t, untar(t, archive, dir))
		return filepath.Join(dir, name)
	}
	taken := fetch("taken.raw")
	const labels = "compressed gap large link lvm name open overwritten small subvolume swap tail"
	for _, label := range strings.Fields(labels) {
		rig.Contains(t, canariesIn(t, taken), "CANARY-"+label)
	}
	// The disk is for the other architecture, which makes no difference to the helper.
	create := func(name, disk string) {
		h.Run("create", name, "--disk", disk, "--disk-size", "2G", "--no-agent", "--arch", otherArch())
	}
	create("cloud", taken)
	exported := rig.JSON[sent](h, "export", "cloud", dir+"/cloud.mirage")
	rig.Contains(t, exported.removed(),
		"authority /root/opt/bundle partition 6", "authority /snapshot/opt/bundle partition 6")
	rig.Contains(t, strings.Join(exported.Notices, ""), "SSH host keys")
	h.Run("import", dir+"/cloud.mirage", "imported")
	imported := rawDisk(t, h, "imported")
	rig.Equal(t, "canaries", canariesIn(t, imported), "")
	wantNone(t, imported, authority...)

	archive := tool(t, "tar", "-cSC", filepath.Dir(imported), "--transform", "s/.*/disk.raw/", filepath.Base(imported))
	rig.Equal(t, "tar", h.Pipe(strings.NewReader(archive), "exec", "-i", "tools", "--", "tar -xC /").Code, 0)
	script(t, h, "tools", "check_disk")

	t.Run("what cannot be read is refused", func(t *testing.T) {
		h := h.In(t)
		script(t, h, "tools", `truncate -s 64M /opaque.raw
			printf 'size=20MiB\nsize=4MiB\ntype=5\nsize=8MiB\n' | sfdisk -q /opaque.raw
			loop=$(losetup --find --show --partscan /opaque.raw)
			echo password | cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 ${loop}p1
			{ canary unknown 9000; cat /usr/local/share/ca-certificates/mirage.crt; } >${loop}p2
			mkfs.vfat ${loop}p5 && mount ${loop}p5 /mnt/p2 && canary fat 9000 >/mnt/p2/file && sync
			rm /mnt/p2/file; umount /mnt/p2; losetup -d $loop`)
		create("opaque", fetch("opaque.raw"))
		rig.Contains(t, h.Refused("unsupported", "export", "opaque", dir+"/opaque.mirage"),
			"partition 1, because it is encrypted with LUKS",
			"partition 2, because it holds no file system", "--with-free-space")
		left := len(rig.Glob(t, dir+"/*opaque.mirage*")) + len(rig.Glob(t, dir+"/.partial*"))
		rig.Equal(t, "files that the refusal left", left, 0)

		server := h.MCP(dir, "--toolsets", "all", "--profile", "full")
		allowed := rig.Call[sent](server, "vm_export",
			`{"name": "opaque", "path": "opaque.mirage", "with_free_space": true}`)
		rig.Contains(t, strings.Join(allowed.Notices, " "), "not left out of partition 1", "certificate authority")
		h.Run("import", dir+"/opaque.mirage", "whole")
		whole := rawDisk(t, h, "whole")
		rig.Equal(t, "canaries", canariesIn(t, whole), "CANARY-unknown")
		rig.Equal(t, "it has the LUKS header", holds(t, whole, []byte("LUKS\xba\xbe")), true)
		wantNone(t, whole, authority...)
	})
}

func untar(t *testing.T, archive io.Reader, dir string) error {
	cmd := exec.CommandContext(t.Context(), "tar", "-xC", dir)
	cmd.Stdin = archive
	return cmd.Run()
}

func otherArch() string { return map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH] }
