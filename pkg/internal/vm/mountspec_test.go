package vm

import (
	"path"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestVolumesAreReadAsDockerReadsThem(t *testing.T) {
	for text, want := range map[string]MountSpec{
		"data:/d":           {Volume: "data", Guest: "/d"},
		"my.data:/d/:ro":    {Volume: "my.data", Guest: "/d", ReadOnly: true},
		"ro:/d":             {Volume: "ro", Guest: "/d"},
		"/work/x/":          {Guest: "/work/x"},
		".:/w:rw":           {Host: ".", Guest: "/w"},
		"../a:/w:z,ro":      {Host: "../a", Guest: "/w", ReadOnly: true},
		"~/a:/w:cached":     {Host: "~/a", Guest: "/w"},
		"/at 12:30:/w:ro,Z": {Host: "/at 12:30", Guest: "/w", ReadOnly: true},
		"/a,b:/w:delegated": {Host: "/a,b", Guest: "/w"},
	} {
		if got, err := ParseVolume(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestAMistakeSaysWhatToWrite(t *testing.T) {
	for _, c := range []struct {
		parse      func(string) (MountSpec, error)
		text, hint string
	}{
		{ParseVolume, "data", "NAME:GUEST"},
		{ParseVolume, "/work/x:ro", "NAME:GUEST"},
		{ParseVolume, ":/x", "NAME:GUEST"},
		{ParseVolume, "src/app:/x", `"./src/app:/x"`},
		{ParseVolume, "$(pwd):/x", ". for the working folder"},
		{ParseVolume, "data:/x:nocopy", "Leave it out"},
		{ParseMount, ".:/x:readonly", ":ro"},
		{ParseMount, ".:/x:ro,rw", "Leave one"},
		{ParseMount, "/x", "HOST:GUEST"},
		{ParseMount, "type=bind,source=./a,target=/a,readonly", "./a:/a:ro."},
		{ParseMount, "src=data,dst=/d", "data:/d to --volume"},
		{ParseMount, "type=tmpfs,destination=/t", "/t to --volume"},
	} {
		_, err := c.parse(c.text)
		if err == nil || !strings.Contains(errdefs.From(err).Hint, c.hint) {
			t.Errorf("%s: got %#v, want a hint with %q", c.text, err, c.hint)
		}
	}
}

// A host path must mean the same to --volume as to --mount, and must never pass for a name.
func FuzzParseVolume(f *testing.F) {
	for _, text := range []string{"a:/b:ro", "./a:b:/c:z,rw", "/a", "~:/", "type=bind,dst=/a"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		asMount, _ := ParseMount(text)
		spec, err := ParseVolume(text)
		if err != nil {
			return
		}
		isClean := path.IsAbs(spec.Guest) && spec.Guest == path.Clean(spec.Guest)
		if !isClean || strings.Contains(spec.Volume, "/") || (spec.Host != "" && spec != asMount) {
			t.Errorf("%q: got %+v, and %+v as a mount", text, spec, asMount)
		}
	})
}
