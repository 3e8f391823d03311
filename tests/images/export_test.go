package images

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/tests/rig"
)

func TestAMachineTravels(t *testing.T) {
	here, there, dir := newHome(t), newHome(t), t.TempDir()
	ownLayerCache(t, there)
	exported := filepath.Join(dir, "web.mirage")
	here.Run("create", "web", "--memory", "300M", "--start")
	here.Sh("web", "echo before >/root/note")
	here.Run("snapshot", "web", "before")
	sum := here.Sh("web", "echo after >/root/note; head -c 3000000 /dev/urandom >/root/noise; md5sum /root/noise")
	killed := here.Command("export", "web", exported)
	rig.Must(t, killed.Start())
	rig.Eventually(t, "the export has begun", func() bool { return len(rig.Glob(t, exported+".mirage-partial")) > 0 })
	rig.Must(t, killed.Process.Kill())
	_ = killed.Wait()
	digest := rig.JSON[struct{ Digest string }](here, "export", "web", exported).Digest
	rig.Equal(t, "partial files after a retry", len(rig.Glob(t, dir+"/*partial*")), 0)
	rig.Equal(t, "the source carries on", here.Sh("web", "cat /root/note"), "after")
	here.Refused("already_exists", "export", "web", exported)

	t.Run("as a file", func(t *testing.T) {
		there := there.In(t)
		type machine struct {
			Name, State string
			MemoryMB    int `json:"memory_mb"`
			DiskMB      int `json:"disk_mb"`
		}
		want := rig.JSON[machine](here.In(t), "info", "web")
		want.State = "stopped"
		rig.Equal(t, "the imported VM", rig.JSON[machine](there, "import", exported, "--digest", digest), want)
		there.Refused("already_exists", "import", exported)
		there.Refused("denied", "import", exported, "spy", "--mount", there.Dir+":/state")
		there.Run("start", "web")
		rig.Equal(t, "its files", there.Sh("web", "cat /root/note; md5sum /root/noise"), "after\n"+sum)
		if id := "cat /etc/machine-id"; there.Sh("web", id) == here.In(t).Sh("web", id) {
			t.Error("the copy has its source's machine-id")
		}
		there.Run("rm", "--force", "--purge", "web")
	})

	t.Run("a snapshot, by MCP and through skopeo", func(t *testing.T) {
		there, r := there.In(t), startRegistry(t)
		rig.Call[struct{}](here.In(t).MCP(dir, "--toolsets", "all"), "vm_export", `{"name":"web","snapshot":"before","path":"before.mirage"}`)
		server := there.MCP(dir, "--toolsets", "all")
		rig.Equal(t, "vm_import", rig.Call[rig.VM](server, "vm_import", `{"path":"before.mirage","name":"copy"}`).State, "stopped")
		there.Run("rm", "--purge", "copy")

		r.put(t, "oci-archive:"+filepath.Join(dir, "before.mirage"), "web:1")
		r.LogIn(t, there)
		rig.Call[image](server, "image_pull", `{"reference":%q}`, r.Host+"/web:1")
		pushed := rig.Call[struct{ Disk bool }](server, "image_push", `{"image":%q,"reference":%q,"disk":true}`, r.Host+"/web:1", r.Host+"/again:1")
		rig.Equal(t, "pushed as a disk", pushed.Disk, true)
		rig.Equal(t, "its files", there.Run("run", r.Host+"/again:1", "--cold", "--", "cat /root/note; ls /root"), "before\nnote\n")
	})

	t.Run("a damaged file keeps nothing", func(t *testing.T) {
		there := there.In(t)
		content, err := os.ReadFile(exported)
		rig.Must(t, err)
		bad := filepath.Join(dir, "bad.mirage")
		rig.Must(t, os.WriteFile(bad, content[:len(content)/2], 0o600))
		there.Refused("corrupt", "import", bad)
		content[len(content)/2]++
		rig.Must(t, os.WriteFile(bad, content, 0o600))
		there.Refused("corrupt", "import", bad)
		there.Refused("corrupt", "import", filepath.Join(dir, "before.mirage"), "--digest", digest)
		rig.Contains(t, there.Refused("invalid_argument", "import", layoutOf(t, v1.Config{})), "image import")
		there.AssertEmpty()
	})
}
