package files_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/mirage/mirage/tests/rig"
)

func TestAnImageWithAUserAndNoPrograms(t *testing.T) {
	dir := folder(t, "src/a/f", "needle")
	image, err := crane.Image(map[string][]byte{"readme": nil})
	rig.Must(t, err)
	image, err = mutate.Config(image, v1.Config{User: "1000:1001", WorkingDir: "/app"})
	rig.Must(t, err)
	rig.Must(t, crane.Save(image, "bare", dir+"/image.tar"))
	h := rig.New(t)
	h.Run("image", "import", dir+"/image.tar", "bare")
	h.Run("create", "box", "--image", "bare", "--cpus", "1", "--memory", "256M",
		"--mount", dir+"/src:/mounted", "--start")

	h.Run("cp", dir+"/src", "box:copied")
	h.Pipe(strings.NewReader("text"), "file", "write", "box", "new/f")
	h.Run("file", "edit", "box", "copied/a/f", "needle", "pin")
	rig.Equal(t, "a search", h.Run("file", "search", "box", "pin"), "/app/copied/a/f:1:pin\n")

	type listing struct {
		Entries []struct{ Path, Owner string }
	}
	rig.Equal(t, "the owners", fmt.Sprint(rig.JSON[listing](h, "file", "ls", "box", "-r").Entries),
		"[{copied 1000:1001} {copied/a 1000:1001} {copied/a/f 1000:1001} {new 1000:1001} {new/f 1000:1001}]")
	mounted := rig.JSON[listing](h, "file", "ls", "box", "/mounted")
	rig.Equal(t, "the owner in a mount", fmt.Sprint(mounted.Entries), "[{a 1000:1001}]")
}
