package images

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/tests/rig"
)

// changes has one of each kind of change that a layer must get right.
const changes = `cd /tree && rm -r gone replaced/old && echo new >replaced/new && ` +
	`rm -r to-file && echo file >to-file && rm to-folder && mkdir -m 700 to-folder && echo in >to-folder/in && ` +
	`ln linked link && touch -t 200102030405 touched && chown 0 capable && echo more >>noted && ` +
	`echo secret >/etc/ssh/ssh_host_ed25519_key`

func TestABuiltImageIsPushedOnItsBase(t *testing.T) {
	h, r := newHome(t), startRegistry(t)
	cache := ownLayerCache(t, h)
	r.LogIn(t, h)
	probe := buildProbe(t)
	withXattr := func(name, key, value string) entry {
		e := file(name, "1")
		e.PAXRecords = map[string]string{"SCHILY.xattr." + key: value}
		return e
	}
	programs := []entry{copyOf(t, "probe", probe), copyOf(t, "bin/busybox", "/bin/busybox")}
	for _, applet := range strings.Fields("sh rm ln mkdir touch chown") {
		link := tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}
		programs = append(programs, entry{Header: link})
	}
	files := []entry{
		withXattr("tree/capable", "security.capability", netRaw), withXattr("tree/noted", "user.note", "kept"),
		file("etc/ssh/ssh_host_rsa_key", "public"), file("etc/machine-id", "public"),
	}
	for _, name := range strings.Fields("same gone/a replaced/old to-file/a to-folder linked touched") {
		files = append(files, file("tree/"+name, "1"))
	}
	config := v1.Config{ExposedPorts: map[string]struct{}{"80/tcp": {}}, Labels: map[string]string{"team": "web"}}
	baseLayout := layoutOf(t, config, layerOf(t, programs...), layerOf(t, files...))
	skopeo(t, "copy", "--format", "v2s2", "--dest-tls-verify=false", "--dest-creds", credentials,
		"oci:"+baseLayout, "docker://"+r.Host+"/base:1")

	context := t.TempDir()
	dockerfile := "FROM " + r.Host + "/base:1\nRUN " + changes + "\nEXPOSE 81\n"
	rig.Must(t, os.WriteFile(filepath.Join(context, "Dockerfile"), []byte(dockerfile), 0o600))
	h.Run("build", context, "-t", "app:1", "-t", "app:2", "--net", "none")
	ref := r.Host + "/app:1"
	h.Run("image", "tag", "app:1", ref)
	rig.Contains(t, h.Run("image", "inspect", "app:2"), "app:1", ref)
	h.Run("image", "rm", "app:1", "app:2", r.Host+"/base:1")
	h.Run("image", "prune")
	rig.Contains(t, h.Run("image", "inspect", ref), r.Host+"/base:1", "80/tcp", "team=web", "RUN ")

	report := h.Run("image", "push", ref)
	rig.Contains(t, report, "/etc/ssh/ssh_host_ed25519_key")
	rig.Equal(t, "it removed what the base has", strings.Contains(report, "rsa"), false)
	rig.Equal(t, "layers that were fetched, not mounted", len(rig.Glob(t, filepath.Join(cache, "layer-*"))), 0)

	pushed := r.get(t, "app:1")
	layersOf := func(layout string) []string {
		return strings.Fields(skopeo(t, "inspect", "--format", "{{range .Layers}}{{.}} {{end}}", "oci:"+layout))
	}
	layers := layersOf(pushed)
	rig.Equal(t, "the lower layers", fmt.Sprint(layers[:len(layers)-1]), fmt.Sprint(layersOf(baseLayout)))
	top := tool(t, "tar", "-tf", filepath.Join(pushed, "blobs", strings.Replace(layers[2], ":", "/", 1)))
	if needless := regexp.MustCompile(`same|probe|bin/|ssh_host|machine-id`).FindString(top); needless != "" {
		t.Errorf("the top layer has %s:\n%s", needless, top)
	}
	rig.Contains(t, skopeo(t, "inspect", "--config", "oci:"+pushed), `"80/tcp"`, `"81/tcp"`, `"team": "web"`, `"created_by": "RUN `)

	// A layer keeps whole seconds.
	inVM := regexp.MustCompile(`\.\d+ links=`).ReplaceAllString(h.Run("run", ref, "--", "/probe", "/tree"), ".0 links=")
	sameTree(t, describeUnpacked(t, probe, pushed, "tree"), inVM)
}
