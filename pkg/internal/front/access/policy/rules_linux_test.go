package policy_test

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// rootTar returns a root file system that holds size bytes which do not compress.
func rootTar(t *testing.T, size int) string {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	rig.Must(t, writer.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(size)}))
	_, err := io.CopyN(writer, rand.Reader, int64(size))
	rig.Must(t, err)
	rig.Must(t, writer.Close())
	return archive.String()
}

// eachVerdict checks a call under a deny rule and under an ask rule.
func (w *world) eachVerdict(rule, operation, args string) {
	w.t.Helper()
	defer w.profile("")
	w.profile(fmt.Sprintf("without_approval = ['*']\ndeny = [%q]", rule))
	w.agent.refused(api.CodeDenied, operation, "%s", args)
	w.profile(fmt.Sprintf("without_approval = ['*']\nask = [%q]", rule))
	w.answer(w.agent.asks(operation, "%s", args), false)
	w.agent.refused(api.CodeDenied, operation, "%s", args) // this spends the answer
}

func TestARuleHoldsForTheSameEffectThroughAnyTool(t *testing.T) {
	w := newWorld(t)
	w.write("root.tar", rootTar(t, 10))
	w.write("old.mirage", "")
	w.agent.do("vm_create", `{"name":"box","start":true}`)
	w.agent.do("vm_snapshot", `{"name":"box","snapshot":"warm"}`)
	w.agent.do("vm_clone", `{"source":"box","name":"live","start":true}`)
	w.agent.do("vm_snapshot", `{"name":"live"}`)
	w.agent.do("vm_stop", `{"name":"box"}`)
	w.agent.do("image_commit", `{"name":"box","image":"base"}`)
	w.agent.do("vm_clone", `{"source":"box","name":"gone"}`)
	w.agent.do("vm_snapshot", `{"name":"gone"}`)
	w.agent.do("vm_delete", `{"name":"gone","confirm":true}`)
	image := w.imageID("base")

	for _, c := range []struct{ operation, args, rules string }{
		{"image_commit", `{"name":"box","image":"base","replace":true}`, "@destroy image_delete @read"},
		{"image_commit", `{"name":"box","image":"BASE","replace":true}`, "@destroy image_delete"},
		{"image_import", `{"path":"root.tar","image":"base","replace":true}`, "@destroy image_delete"},
		{"image_prune", `{"confirm":true}`, "@destroy image_delete"},
		{"vm_start", `{"name":"box","restore":true}`, "@destroy vm_revert @destroy:box"},
		{"vm_start", `{"name":"box","restore":true,"purge":true}`, "vm_purge"},
		{"vm_revert", `{"name":"live"}`, "vm_stop vm_start"},
		{"vm_delete", `{"name":"box","confirm":true}`, "snapshot_delete snapshot_delete:box"},
		{"vm_purge", `{"name":"gone","confirm":true}`, "vm_delete:gone snapshot_delete"},
		{"vm_configure", `{"name":"box","ttl_s":1}`, "@destroy vm_delete snapshot_delete"},
		{"vm_create", `{"name":"new","ttl_s":1}`, "@destroy vm_delete:new"},
		{"vm_create", `{"name":"new","idle_s":1}`, "vm_suspend vm_stop"},
		{"vm_clone", `{"source":"box","name":"new","ttl_s":1}`, "@destroy vm_delete @read:box"},
		{"vm_import", `{"path":"old.mirage","name":"new","ttl_s":1}`, "@destroy vm_delete"},
		{"config_set", `{"key":"trash_retention","value":"1s"}`, "@destroy vm_purge @destroy:gone vm_purge:g* snapshot_delete"},
		{"vm_run", `{"image":"box","command":"true","copy_in":["root.tar:/f"]}`, "file_copy file_write"},
	} {
		for rule := range strings.FieldsSeq(c.rules) {
			w.eachVerdict(rule, c.operation, c.args)
		}
	}
	rig.Equal(t, "the image", w.imageID("base"), image)
	rig.Equal(t, "VMs in the trash", len(w.host.Home.Trashed()), 1)

	// What loses nothing stays open.
	w.profile("deny = ['@destroy']")
	w.agent.do("image_commit", `{"name":"box","image":"other","replace":true}`)
	w.agent.do("vm_clone", `{"source":"box","name":"new","ttl_s":0}`)
	w.agent.do("vm_run", `{"command":"true"}`)
	w.agent.do("vm_restart", `{"name":"live"}`)

	w.profile("ask = ['@destroy']")
	const replace = `{"name":"box","image":"base","replace":true}`
	asked := w.agent.asks("image_commit", replace)
	rig.Contains(t, asked.Error(), "It amounts to image_delete")
	w.answer(asked, true)
	w.agent.do("image_commit", replace)
	rig.Equal(t, "the image is the same", w.imageID("base") == image, false)
}

func TestWithoutATrashEachDeletionIsAPurge(t *testing.T) {
	w := newWorld(t)
	w.settings += "trash_retention = '0s'\n"
	w.agent.do("vm_create", `{"name":"box"}`)
	w.agent.do("vm_snapshot", `{"name":"box","snapshot":"s"}`)
	w.eachVerdict("vm_purge", "vm_delete", `{"name":"box","confirm":true}`)
	w.eachVerdict("vm_purge", "snapshot_delete", `{"name":"box","snapshot":"s"}`)
	w.eachVerdict("vm_purge", "vm_revert", `{"name":"box"}`)
	w.eachVerdict("vm_purge", "vm_configure", `{"name":"box","ttl_s":1}`)
}

func TestStoppingARunDeletesItsVM(t *testing.T) {
	w := newWorld(t)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = w.person.try("vm_run", `{"command":"sleep 600"}`)
	}()
	rig.Eventually(t, "the run has a VM", func() bool { return len(w.host.Home.List()) == 1 })
	args := fmt.Sprintf(`{"name":%q,"force":true}`, w.host.Home.List()[0].Name)
	for _, rule := range []string{"@destroy", "vm_delete"} {
		w.eachVerdict(rule, "vm_stop", args)
		w.eachVerdict(rule, "vm_restart", args)
	}
	w.person.do("vm_stop", "%s", args)
	<-ended
}

func TestAPullThatUpdatesATagReplacesAnImage(t *testing.T) {
	w := newWorld(t)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag := strings.TrimPrefix(server.URL, "http://") + "/app:v1"
	publish := func() {
		image, err := random.Image(10, 1)
		rig.Must(t, err)
		config, err := image.ConfigFile()
		rig.Must(t, err)
		config.OS, config.Architecture = "linux", runtime.GOARCH
		image, err = mutate.ConfigFile(image, config)
		rig.Must(t, err)
		reference, err := name.ParseReference(tag)
		rig.Must(t, err)
		rig.Must(t, remote.Write(reference, image))
	}
	pull := fmt.Sprintf(`{"reference":%q}`, tag)

	publish()
	w.profile("deny = ['@destroy']")
	rig.Contains(t, w.agent.do("image_pull", "%s", pull), `"changed":true`)
	rig.Contains(t, w.agent.do("image_pull", "%s", pull), `"changed":false`)
	publish()
	w.eachVerdict("@destroy", "image_pull", pull)
	rig.Contains(t, w.agent.do("image_pull", "%s", pull), `"changed":true`)
}

func TestImpliedWorkHasItsToolsEffect(t *testing.T) {
	w := newWorld(t)
	// A report does the work of three tools, which all only read.
	w.under("readonly").do("host_info", `{"report":true}`)
	w.under("sandbox").refused(api.CodeDenied, "host_info", `{"report":true}`)
}

func TestARuleOnTheSandboxCoversItsTools(t *testing.T) {
	w := newWorld(t)
	w.profile("deny = ['@sandbox']")
	w.agent.refused(api.CodeDenied, "vm_list", "{}")
	w.agent.do("host_usage", "{}")
	w.under("sandbox").do("vm_list", "{}")
	w.under("sandbox").refused(api.CodeDenied, "host_usage", "{}")
}
