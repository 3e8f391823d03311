package hostfs_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/tests/rig"
)

func TestReplaceWithoutSyncLeavesAnOpenReaderTheOldContent(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "record")
	rig.Must(t, hostfs.ReplaceWithoutSync(path, []byte("first")))
	reader, err := os.Open(path)
	rig.Must(t, err)
	defer reader.Close()

	rig.Must(t, hostfs.ReplaceWithoutSync(path, []byte("second")))
	rig.Must(t, hostfs.ReplaceWithoutSync(path, []byte("third")))

	old, err := io.ReadAll(reader)
	rig.Must(t, err)
	rig.Equal(t, "what the reader gets", string(old), "first")
	current, err := os.ReadFile(path)
	rig.Must(t, err)
	rig.Equal(t, "the file's content", string(current), "third")
	files, err := os.ReadDir(dir)
	rig.Must(t, err)
	rig.Equal(t, "files in the folder", len(files), 1)
}
