package filesystem

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/tests/rig"
)

// openStream calls WatchDir, and returns a function that reads its next message.
func (c client) openStream(request string, headers ...string) (next func() string) {
	// Each message follows a byte of flags and its length.
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	headers = append(headers, "Content-Type", "application/connect+json")
	stream := c.open(http.MethodPost, "/filesystem.Filesystem/WatchDir", bytes.NewReader(body), headers...).Body
	return func() string {
		var head [5]byte
		_, err := io.ReadFull(stream, head[:])
		rig.Must(c.t, err)
		message, err := io.ReadAll(io.LimitReader(stream, int64(binary.BigEndian.Uint32(head[1:]))))
		rig.Must(c.t, err)
		return string(message)
	}
}

// createWatcher returns the request that names a new watcher.
func (c client) createWatcher(request string) string {
	c.t.Helper()
	return fmt.Sprintf(`{"watcherId": %q}`, call[watcherID](c, "CreateWatcher", request).WatcherID)
}

func (c client) poll(watcher string) string {
	c.t.Helper()
	var events []string
	for _, event := range call[eventsReply](c, "GetWatcherEvents", watcher).Events {
		events = append(events, strings.TrimPrefix(event.Type, "EVENT_TYPE_")+" "+event.Name)
	}
	return strings.Join(events, ", ")
}

func (c client) inotifyInstances() int {
	return strings.Count(c.sh("ls -l /proc/[0-9]*/fd/ 2>&1 || true"), "inotify")
}

func TestAStreamStartsReportsAndIsKeptAlive(t *testing.T) {
	c := newClient(t)
	c.put("d/f", "old")
	next := c.openStream(`{"path": "d", "includeEntry": true, "allowNetworkMounts": true}`)
	rig.Equal(t, "the first message", next(), `{"start":{}}`)
	c.put("d/f", "newer")
	rig.Contains(t, next(), `{"filesystem":{"name":"f","type":"EVENT_TYPE_WRITE"`, `"path":"/root/d/f","size":"5"`)
	c.sh("rm -r d")
	rig.Equal(t, "the removal", next(), `{"filesystem":{"name":"f","type":"EVENT_TYPE_REMOVE"}}`)
	rig.Contains(t, next(), `"code":"not_found"`, "has been deleted or moved")

	rig.Contains(t, c.openStream(`{"path": "d"}`)(), `"code":"not_found"`)
	rig.Contains(t, c.openStream(`{"path": "/etc/passwd"}`)(), `"code":"invalid_argument"`)

	next = c.openStream(`{"path": "/etc"}`, "Keepalive-Ping-Interval", "1")
	rig.Equal(t, "an idle stream", next()+next(), `{"start":{}}{"keepalive":{}}`)
}

func TestAPollHasAllThatHappenedBeforeIt(t *testing.T) {
	c := newClient(t)
	c.sh("mkdir -p d/sub")
	watcher := c.createWatcher(`{"path": "d"}`)
	rig.Equal(t, "nothing", c.poll(watcher), "")
	c.put("d/f", "new")
	rig.Equal(t, "a new file", c.poll(watcher), "CREATE f, CHMOD f, WRITE f")
	for range 20 {
		c.put("d/f", "again")
		rig.Equal(t, "a replaced file", c.poll(watcher), "WRITE f")
	}
	c.sh("cd d; chmod 600 f; mv f .partial-name; touch sub/unseen; rm .partial-name")
	rig.Equal(t, "commands", c.poll(watcher), "CHMOD f, RENAME f, CREATE .partial-name, REMOVE .partial-name")

	call[envd.Empty](c, "RemoveWatcher", watcher)
	c.refused("not_found", "GetWatcherEvents", watcher)
	c.refused("not_found", "RemoveWatcher", watcher)
}

func TestARecursiveWatchFollowsFolders(t *testing.T) {
	c := newClient(t)
	c.sh("mkdir -p d/old/inner outside/inner && ln -s ../outside d/link")
	watcher := c.createWatcher(`{"path": "d", "recursive": true}`)
	// A file can be written before its folder is watched.
	c.sh("mkdir -p d/a/b/c && echo x > d/a/b/c/f")
	rig.Contains(t, c.poll(watcher), "CREATE a, CREATE a/b", "CREATE a/b/c/f", "WRITE a/b/c/f")
	for _, step := range []struct{ line, want string }{
		{": > outside/f", ""},
		{"mv d/old d/new && : > d/new/inner/f", "RENAME old, CREATE new, CREATE new/inner/f"},
		{"mv d/new left && : > left/inner/g", "RENAME new"},
		{"mv outside d/entered", "CREATE entered"},
		{": > d/entered/inner/f", "CREATE entered/inner/f"},
		{"mv d/a d/z && : > left/h && rm d/z/b/c/f", "RENAME a, CREATE z, REMOVE z/b/c/f"},
	} {
		c.sh(step.line)
		rig.Equal(t, step.line, c.poll(watcher), step.want)
	}
}

func TestAWatcherThatOverflowsSaysSo(t *testing.T) {
	c := newClient(t)
	watcher := c.createWatcher(`{"path": "/root"}`)
	// The kernel merges only like events that follow each other.
	c.sh(`long=$(printf %0200d 0); exec 3> a$long 4> b$long; for i in $(seq 5000); do echo >&3; echo >&4; done`)
	rig.Contains(t, c.poll(watcher), "CREATE a0")
	rig.Contains(t, c.refused("resource_exhausted", "GetWatcherEvents", watcher), "were lost")
}

func TestAWatcherBelongsToItsSandboxAndEndsWithIt(t *testing.T) {
	c := newClient(t)
	watcher := c.createWatcher(`{"path": "/root"}`)
	other := c
	other.vmName = machinetest.Running(t, c.host, "other").Name
	other.refused("not_found", "GetWatcherEvents", watcher)
	other.refused("not_found", "RemoveWatcher", watcher)

	for range 63 {
		c.createWatcher(`{"path": "/root"}`)
	}
	rig.Equal(t, "the guest's watches", c.inotifyInstances(), 64)
	c.refused("resource_exhausted", "CreateWatcher", `{"path": "/root"}`)

	_, err := c.host.VMs.Stop(t.Context(), c.vm, true)
	rig.Must(t, err)
	rig.Equal(t, "a poll fails", c.try("GetWatcherEvents", watcher).status != http.StatusOK, true)
}

func TestAWatcherThatNobodyPollsEnds(t *testing.T) {
	c := newClientWith(t, time.Millisecond)
	watcher := c.createWatcher(`{"path": "/root"}`)
	rig.Eventually(t, "the guest has no inotify instance", func() bool { return c.inotifyInstances() == 0 })
	c.refused("not_found", "GetWatcherEvents", watcher)
}
