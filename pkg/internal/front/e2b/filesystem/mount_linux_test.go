package filesystem

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestUploadsMovesAndWatchesWorkInAMount(t *testing.T) {
	c := newClient(t)
	dir := t.TempDir()
	args := api.ConfigureArgs{Name: c.vmName}
	args.Mounts = []string{dir + ":/m:rw"}
	_, err := op.Await(t.Context(), c.engine, api.VMConfigure, args)
	rig.Must(t, err)
	watcher := c.createWatcher(`{"path": "/m", "includeEntry": true}`)

	c.put("/m/f", "first")
	rig.Equal(t, "a new file", c.poll(watcher), "CREATE f, CHMOD f, WRITE f")
	c.put("/m/f", "second")
	rig.Contains(t, c.poll(watcher), "WRITE f")

	c.sh("mkdir d && ln -s g d/link")
	call[entryReply](c, "Move", `{"source": "/m/f", "destination": "d/g"}`)
	call[entryReply](c, "Move", `{"source": "d", "destination": "/m/d"}`)
	rig.Equal(t, "the moves", c.poll(watcher), "REMOVE f, CREATE d")
	content, err := os.ReadFile(filepath.Join(dir, "d/link"))
	rig.Must(t, err)
	rig.Equal(t, "the host's file", string(content), "second")
}
