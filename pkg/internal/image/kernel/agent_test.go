package kernel

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/tests/rig"
)

func initrdWith(agent string) *cpio {
	var archive cpio
	archive.addAgent([]byte(agent))
	archive.add("module.ko", modeFile|0o644, []byte("a module"))
	archive.add("TRAILER!!!", 0, nil)
	return &archive
}

func fileWith(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestAReplacedAgentGivesTheInitramfsThatANewVMGets(t *testing.T) {
	for oldSize := range 5 {
		for newSize := range 5 {
			old, current := strings.Repeat("o", oldSize), strings.Repeat("n", newSize+1)
			initrd, agent, dir := fileWith(t, initrdWith(old).Bytes()), fileWith(t, []byte(current)), t.TempDir()
			has, err := HasAgent(initrd, agent)
			rig.Must(t, err)
			rig.Equal(t, "the old one has the agent", has, false)

			name, err := ReplaceAgent(initrd, agent, dir, t.TempDir())
			rig.Must(t, err)
			made, err := os.ReadFile(filepath.Join(dir, name))
			rig.Must(t, err)
			rig.Equal(t, "its name", name, initrdWith(current).name())
			rig.Equal(t, "its content", bytes.Equal(made, initrdWith(current).Bytes()), true)
			has, err = HasAgent(filepath.Join(dir, name), agent)
			rig.Must(t, err)
			rig.Equal(t, "the new one has the agent", has, true)
		}
	}
}

func FuzzReplaceAgent(f *testing.F) {
	whole := initrdWith("the agent").Bytes()
	for _, length := range []int{0, 60, 118, len(whole)} {
		f.Add(whole[:length])
	}
	f.Fuzz(func(t *testing.T, initrd []byte) {
		agent, dir := fileWith(t, []byte("new")), t.TempDir()
		name, err := ReplaceAgent(fileWith(t, initrd), agent, dir, dir)
		if errdefs.Is(err, api.CodeCorrupt) {
			return
		}
		rig.Must(t, err)
		has, err := HasAgent(filepath.Join(dir, name), agent)
		rig.Must(t, err)
		rig.Equal(t, "the result has the agent", has, true)
	})
}
