package mounts

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func folderWith(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, file := range files {
		path := filepath.Join(dir, file)
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Must(t, os.WriteFile(path, nil, 0o644))
	}
	return dir
}

func TestAVolumeGetsAllOfTheFolderOrKeepsItsOwn(t *testing.T) {
	cases := map[string]struct {
		volume []string
		want   string
	}{
		"empty":               {want: "a d d/b"},
		"cut while copying":   {volume: []string{partialSeed + "/a"}, want: "a d d/b"},
		"cut while moving":    {volume: []string{"a", completeSeed + "/d/b"}, want: "a d d/b"},
		"in use":              {volume: []string{"own"}, want: "own"},
		"with rescued inodes": {volume: []string{"lost+found/1"}, want: "lost+found lost+found/1"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			top := folderWith(t, c.volume...)
			rig.Must(t, os.MkdirAll(filepath.Join(top, "lost+found"), 0o700))
			volume := volumeDisk{table: &Table{}, hadFolder: true}
			rig.Must(t, volume.prepare(top, folderWith(t, "a", "d/b")))
			var paths []string
			rig.Must(t, fs.WalkDir(os.DirFS(top), ".", func(path string, _ fs.DirEntry, err error) error {
				paths = append(paths, path)
				return err
			}))
			rig.Equal(t, "the volume", strings.Join(paths[1:], " "), c.want)
		})
	}
}
