package images

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/tests/rig"
)

func sameTree(t *testing.T, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Fatalf("the trees part at line %d:\n got %s\nwant %s", i+1, gotLines[i], wantLines[i])
		}
	}
	rig.Equal(t, "lines", len(gotLines), len(wantLines))
}

// describeUnpacked has the probe describe a folder of what umoci makes of a layout.
func describeUnpacked(t *testing.T, probe, layout, dir string) string {
	t.Helper()
	tree := tool(t, probe, filepath.Join(umociRoot(t, layout), dir))
	if os.Geteuid() != 0 { // umoci has given every file to this user
		tree = strings.ReplaceAll(tree, fmt.Sprintf("owner=%d:%d", os.Geteuid(), os.Getegid()), "owner=0:0")
	}
	return tree
}

// TestRandomStacksMatchUmoci puts many stacks in one image, each in the folder
// that is named after its seed, so that one boot checks them all. The image is
// also the barest there is: one static program, no shell and no /etc.
func TestRandomStacksMatchUmoci(t *testing.T) {
	const seeds, depth = 40, 4
	probe := buildProbe(t)
	entries := make([][]entry, depth)
	entries[0] = []entry{copyOf(t, "probe", probe)}
	for seed := range seeds {
		root := fmt.Sprint("stacks/", seed)
		entries[0] = append(entries[0], folder(root))
		for i, layer := range stacks(root, depth, os.Geteuid() == 0).Example(seed) {
			entries[i] = append(entries[i], layer...)
		}
	}
	for i := range 3000 { // enough for a hash tree, which the kernel must find its way in
		entries[1] = append(entries[1], file(fmt.Sprint("stacks/wide/é", i), ""))
	}
	var layers []v1.Layer
	for _, layer := range entries {
		layers = append(layers, layerOf(t, layer...))
	}
	layout := layoutOf(t, v1.Config{Entrypoint: []string{"/probe"}, Cmd: []string{"/stacks"}}, layers...)
	want := describeUnpacked(t, probe, layout, "stacks")

	h := newHome(t)
	h.Run("image", "import", layout, "bare")
	sameTree(t, h.Run("run", "bare"), want)

	t.Run("files work and a shell line says what is missing", func(t *testing.T) {
		h := h.In(t)
		result := h.Try("run", "bare", "--", "echo hello")
		rig.Equal(t, "exit status", result.Code, 127)
		rig.Contains(t, result.Stderr, "/bin/sh")

		note := filepath.Join(t.TempDir(), "note")
		rig.Must(t, os.WriteFile(note, []byte("text"), 0o600))
		listed := h.Run("run", "bare", "--copy-in", note+":/in/note", "--", "/probe", "/in")
		rig.Contains(t, listed, `"note" mode=100600`)
	})

	t.Run("a push gives umoci the same tree again", func(t *testing.T) {
		h, r := h.In(t), startRegistry(t)
		r.LogIn(t, h)
		h.Run("image", "push", "bare", r.Host+"/bare:1")
		// As Docker's do, its layers keep whole seconds.
		wantRounded := regexp.MustCompile(`\.\d+ links=`).ReplaceAllString(want, ".0 links=")
		sameTree(t, describeUnpacked(t, probe, r.get(t, "bare:1"), "stacks"), wantRounded)
	})
}

func TestAnOrdinaryUserImportsPrivilegedFiles(t *testing.T) {
	ping := entry{Header: tar.Header{
		Name: "files/ping", Mode: 0o4750, Uid: 100000, Gid: 50,
		PAXRecords: map[string]string{"SCHILY.xattr.security.capability": netRaw},
	}}
	device := entry{Header: tar.Header{
		Name: "files/null", Typeflag: tar.TypeChar, Mode: 0o666, Devmajor: 1, Devminor: 3,
	}}
	layout := layoutOf(t, v1.Config{}, layerOf(t, copyOf(t, "probe", buildProbe(t)), ping, device))

	u := rig.NewUser(t)
	programs := []string{rig.Bin(t, "mirage"), rig.Bin(t, "mirage-supervisor"), rig.Bin(t, "mirage-guest")}
	tool(t, "install", slices.Concat(programs, []string{u.Dir})...) // the checkout may be closed to the user
	tool(t, "tar", "-C", layout, "-cf", u.Dir+"/image.tar", ".")
	rig.Must(t, os.Chmod(u.Dir+"/image.tar", 0o644))
	u.Run(u.Dir+"/mirage", "image", "import", "image.tar", "mine")
	listed := u.Run(u.Dir+"/mirage", "run", "mine", "--cold", "--net", "none", "--cpus", "1", "--memory", "512M",
		"--", "/probe", "/files")
	rig.Contains(t, listed,
		fmt.Sprintf(`"ping" mode=104750 owner=100000:50 security.capability=%x`, netRaw),
		`"null" mode=20666 owner=0:0`, "device=103")
}
