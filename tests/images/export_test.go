package images

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestAMachineTravels(t *testing.T) {
	here, dir := newHome(t), t.TempDir()
	newDestination := func(t *testing.T) *rig.Home {
		there := newHome(t)
		ownLayerCache(t, there)
		return there
	}
	exported := filepath.Join(dir, "web.mirage")
	here.Run("create", "web", "--memory", "300M", "--start", "-e", "MODE=test", "--service", "greet=echo $MODE")
	here.Sh("web", "echo before >/root/note")
	here.Run("snapshot", "web", "before")
	sum := here.Sh("web", "echo after >/root/note; head -c 3000000 /dev/urandom >/root/noise; md5sum /root/noise")
	killed := here.Command("export", "web", exported)
	rig.Must(t, killed.Start())
	rig.Eventually(t, "the export has begun", func() bool {
		return len(rig.Glob(t, exported+".mirage-partial")) > 0
	})
	rig.Must(t, killed.Process.Kill())
	_ = killed.Wait()
	written := rig.JSON[api.ExportResult](here, "export", "web", exported)
	digest := written.Digest
	rig.Contains(t, strings.Join(written.Notices, " "), `to read: "MODE"`)
	rig.Equal(t, "partial files after a retry", len(rig.Glob(t, dir+"/*partial*")), 0)
	rig.Equal(t, "the source carries on", here.Sh("web", "cat /root/note"), "after")
	here.Refused("already_exists", "export", "web", exported)

	t.Run("as a file", func(t *testing.T) {
		there := newDestination(t)
		type machine struct {
			Name, State string
			MemoryMB    int `json:"memory_mb"`
			DiskMB      int `json:"disk_mb"`
		}
		want := rig.JSON[machine](here.In(t), "info", "web")
		want.State = "stopped"
		rig.Equal(t, "the imported VM", rig.JSON[machine](there, "import", exported, "--digest", digest), want)
		there.Refused("already_exists", "import", exported)
		rig.Contains(t, there.Try("import", exported, "again").Stderr, "brings services", "greet")
		there.Run("rm", "--purge", "again")
		there.Refused("denied", "import", exported, "spy", "--mount", there.Dir+":/state")
		there.Run("start", "web")
		rig.Equal(t, "its files", there.Sh("web", "cat /root/note; md5sum /root/noise"), "after\n"+sum)
		const readID = "cat /etc/machine-id"
		if there.Sh("web", readID) == here.In(t).Sh("web", readID) {
			t.Error("the copy has its source's machine-id")
		}
		there.Run("rm", "--force", "--purge", "web")
	})

	t.Run("a snapshot, by MCP and through skopeo", func(t *testing.T) {
		there, r, dir := newDestination(t), startRegistry(t), t.TempDir()
		rig.Call[struct{}](here.In(t).MCP(dir, "--toolsets", "all"), "vm_export",
			`{"name":"web","snapshot":"before","path":"before.mirage"}`)
		server := there.MCP(dir, "--toolsets", "all")
		imported := rig.Call[rig.VM](server, "vm_import", `{"path":"before.mirage","name":"copy"}`)
		rig.Equal(t, "vm_import", imported.State, "stopped")
		there.Run("rm", "--purge", "copy")

		r.put(t, "oci-archive:"+filepath.Join(dir, "before.mirage"), "web:1")
		r.LogIn(t, there)
		rig.Call[image](server, "image_pull", `{"reference":%q}`, r.Host+"/web:1")
		pushed := rig.Call[struct{ Disk bool }](server, "image_push", `{"image":%q,"reference":%q,"disk":true}`,
			r.Host+"/web:1", r.Host+"/again:1")
		rig.Equal(t, "pushed as a disk", pushed.Disk, true)
		files := there.Run("run", r.Host+"/again:1", "--cold", "--", "cat /root/note; ls /root")
		rig.Equal(t, "its files", files, "before\nnote\n")
	})

	t.Run("a damaged file keeps nothing", func(t *testing.T) {
		there := newDestination(t)
		content, err := os.ReadFile(exported)
		rig.Must(t, err)
		bad := filepath.Join(t.TempDir(), "bad.mirage")
		rig.Must(t, os.WriteFile(bad, content[:len(content)/2], 0o600))
		there.Refused("corrupt", "import", bad)
		content[len(content)/2]++
		rig.Must(t, os.WriteFile(bad, content, 0o600))
		there.Refused("corrupt", "import", bad)
		otherDigest := "sha256:" + strings.Repeat("0", 64)
		there.Refused("corrupt", "import", exported, "--digest", otherDigest)
		rig.Contains(t, there.Refused("invalid_argument", "import", layoutOf(t, v1.Config{})), "image import")
		there.AssertEmpty()
	})
}
