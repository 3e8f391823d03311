package images

import (
	"bufio"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/tests/rig"
)

type image struct {
	Name, Digest string
	Bytes        int64
	UsedBy       []string `json:"used_by"`
	Changed      bool
}

func imageNames(h *rig.Home) string {
	return strings.Join(strings.Fields(h.Run("image", "ls", "-q")), " ")
}

// TestDebianThroughARegistry follows one image from skopeo to a VM and back.
func TestDebianThroughARegistry(t *testing.T) {
	h, r := newHome(t), startRegistry(t)
	ownLayerCache(t, h)
	base, err := tarball.LayerFromFile(debianRoot(t), tarball.WithMediaType(types.OCILayer),
		tarball.WithCompressedCaching)
	rig.Must(t, err)
	config := v1.Config{
		User:       "app",
		Env:        []string{"PATH=/opt/tools:/usr/bin", "GREETING=hello"},
		WorkingDir: "/srv/missing",
		Cmd:        []string{"whoelse"},
	}
	r.put(t, "oci:"+layoutOf(t, config, base, layerOf(t,
		file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
		file("opt/tools/whoelse", "#!/bin/sh\necho $(id -u) $HOME $GREETING $PWD\n"),
	)), "app:1")
	ref := r.Host + "/app:1"
	const settings = "1000 /home/app hello /srv/missing"

	rig.Contains(t, h.Refused("denied", "run", ref), "docker login "+r.Host)
	r.LogIn(t, h)
	h.Refused("not_found", "run", r.Host+"/app:2")
	rig.Equal(t, "the image's own command", h.Run("run", ref), settings+"\n")

	h.Run("create", "app", "--image", ref, "--start")
	t.Run("the disk has grown and the kernel has its modules", func(t *testing.T) {
		rig.Equal(t, "GiB", h.In(t).Sh("app", "df -BG --output=size / | tail -1 | tr -d ' '"), "63G")
		rig.Contains(t, h.In(t).Run("exec", "app", "-u", "root", "--", ": </dev/net/tun; cat /proc/modules"), "tun ")
	})
	t.Run("the settings outlast a clone and a restore", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "app", "twin", "--start")
		rig.Equal(t, "restored", h.Info("twin").Restored, true)
		rig.Equal(t, "in the clone", h.Run("exec", "twin", "--", "whoelse", "as an argv"), settings+"\n")
		rig.Contains(t, h.Refused("wrong_state", "image", "rm", ref), "app, twin")
		h.Run("rm", "--force", "--purge", "twin")
	})

	// Nothing syncs this: the commit has to.
	h.Run("exec", "app", "-u", "root", "--", "echo changed >/srv/note && rm /usr/bin/perl")
	h.Run("image", "commit", "app", "prepared")
	h.Run("image", "push", "prepared", r.Host+"/app:2")
	pushed := r.get(t, "app:2")
	root := umociRoot(t, pushed)
	const inspect = `cd "$1" && cat srv/note etc/machine-id && ls -d usr/bin/bash usr/bin/perl 2>&- || :`
	rig.Equal(t, "what umoci unpacks", tool(t, "sh", "-c", inspect, "sh", root), "changed\nusr/bin/bash\n")
	rig.Contains(t, skopeo(t, "inspect", "--config", "oci:"+pushed+":v1"),
		`"User": "app"`, `"GREETING=hello"`, `"WorkingDir": "/srv/missing"`, `"whoelse"`)

	r.Stop()
	rig.Equal(t, "offline", h.Run("run", ref), settings+"\n")
	rig.Contains(t, h.Refused("unavailable", "image", "pull", ref), "work offline")
	rig.Equal(t, "the images", imageNames(h), ref+" default prepared")

	h.Run("image", "rm", "--force", ref)
	files := h.Sh("app", "cat /srv/note && ls /usr/bin/bash")
	rig.Equal(t, "a VM outlives its image", files, "changed\n/usr/bin/bash")
}

// TestNamesAndTags needs no guest to run.
func TestNamesAndTags(t *testing.T) {
	h, r := newHome(t), startRegistry(t)
	cache := ownLayerCache(t, h)
	r.LogIn(t, h)
	h.Env = append(h.Env, "MIRAGE_REGISTRY_MIRROR="+r.Host)
	publish := func(name, content string) {
		r.put(t, "oci:"+layoutOf(t, v1.Config{}, layerOf(t, file("version", content))), name)
	}
	publish("library/alpine:latest", "1")

	h.Run("create", "alpina")
	rig.Contains(t, h.Refused("not_found", "create", "a", "--image", "alpine"), "Did you mean alpina?", "alpine:latest")
	rig.Contains(t, h.Refused("not_found", "create", "a", "--image", "nothing"), `no VM or image "nothing"`)
	h.Refused("invalid_argument", "create", "a", "--image", "Not/A:reference")
	h.Run("create", "a", "--image", "alpine:latest")
	h.Run("create", "b", "--image", "docker.io/library/alpine")

	server := h.MCP(t.TempDir(), "--toolsets", "all")
	first := rig.Call[image](server, "image_pull", `{"reference":"alpine"}`)
	if first.Name != "alpine:latest" || first.Changed || !slices.Equal(first.UsedBy, []string{"a", "b"}) ||
		first.Bytes == 0 || first.Bytes > 1<<20 {
		t.Errorf("a pull of what is here: %+v", first)
	}
	publish("library/alpine:latest", "2")
	second := rig.Call[image](server, "image_pull", `{"reference":"alpine"}`)
	if !second.Changed || second.Digest == first.Digest || second.UsedBy != nil {
		t.Errorf("a pull of a tag that has moved: %+v", second)
	}
	h.Run("create", "old", "--image", "alpine@"+first.Digest)

	rig.Call[image](server, "image_commit", `{"name":"a","image":"mine"}`)
	rig.Contains(t, server.Try("image_commit", `{"name":"a","image":"MINE"}`).Text(), "already_exists")
	rig.Call[image](server, "image_commit", `{"name":"b","image":"mine","replace":true}`)
	h.Refused("already_exists", "image", "commit", "a", "default")
	rig.Contains(t, server.Try("image_delete", `{"image":"mine"}`).Text(), "confirm")

	all := "alpine:latest alpine@" + first.Digest + " default mine"
	rig.Contains(t, h.Run("image", "prune", "--dry-run"), "Would delete alpine:latest")
	rig.Equal(t, "after a dry run", imageNames(h), all)
	rig.Call[struct{}](server, "image_prune", `{"confirm":true}`)
	rig.Call[struct{}](server, "image_delete", `{"image":"mine","confirm":true}`)
	rig.Equal(t, "what is left", imageNames(h), "alpine@"+first.Digest+" default")
	rig.Equal(t, "cached layers", len(rig.Glob(t, filepath.Join(cache, "layer-*"))), 0)

	t.Run("eight first uses at once make one image", func(t *testing.T) {
		h := h.In(t)
		publish("library/busy:1", "3")
		done := make(chan rig.Result)
		for _, name := range strings.Fields("c d e f g h i j") {
			go func() { done <- h.Try("create", name, "--image", "busy:1") }()
		}
		for range 8 {
			if result := <-done; result.Code != 0 {
				t.Errorf("%+v", result)
			}
		}
		rig.Equal(t, "its VMs", len(rig.JSON[image](h, "image", "pull", "busy:1").UsedBy), 8)
	})

	t.Run("a broken image is listed and can be deleted", func(t *testing.T) {
		h := h.In(t)
		h.Run("image", "commit", "a", "damaged")
		rig.Must(t, os.WriteFile(h.Path("images", "damaged", "bundle.json"), []byte("{"), 0o600))
		rig.Contains(t, h.Run("image", "ls"), "broken", "alpine@")
		h.Refused("corrupt", "create", "z", "--image", "damaged")
		h.Run("image", "rm", "damaged")
	})
}

func TestAPullOutlivesItsFront(t *testing.T) {
	h, r := newHome(t), startRegistry(t)
	cache := ownLayerCache(t, h)
	r.LogIn(t, h)
	layer := layerOf(t, file("version", "1"))
	r.put(t, "oci:"+layoutOf(t, v1.Config{}, layer), "app:1")

	// The pull waits for whoever seems to be fetching its layer.
	digest, err := layer.Digest()
	rig.Must(t, err)
	folder := filepath.Join(cache, "layer-"+digest.Hex)
	rig.Must(t, os.Mkdir(folder, 0o700))
	lock, err := os.Open(folder)
	rig.Must(t, err)
	rig.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	front := h.Command("image", "pull", r.Host+"/app:1")
	stderr, err := front.StderrPipe()
	rig.Must(t, err)
	rig.Must(t, front.Start())
	var job string
	for lines := bufio.NewScanner(stderr); job == "" && lines.Scan(); {
		job = regexp.MustCompile(`job-\w+`).FindString(lines.Text())
	}
	rig.Must(t, front.Process.Kill())
	_ = front.Wait()
	rig.Must(t, lock.Close())
	h.Run("job", "get", job, "--follow")
	rig.Equal(t, "the images", imageNames(h), r.Host+"/app:1 default")
}
