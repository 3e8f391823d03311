//go:build linux

package apple

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

// addSystem puts an entry with a fixed file into the home's catalog.
func (m mac) addSystem(t *testing.T, fields, url, content string) {
	entry := fmt.Sprintf("[[system]]\n%s\n[system.%s]\nurl = '%s'\ndigest = '%x'\n",
		fields, runtime.GOARCH, url, sha256.Sum256([]byte(content)))
	must(t, os.WriteFile(m.Path("systems.toml"), []byte(entry), 0o600))
}

// serveSlowly serves the first byte of a file, and the rest once finish is called.
func serveSlowly(t *testing.T, content string) (url string, finish func()) {
	finished := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = io.WriteString(w, content[:1])
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finished:
			_, _ = io.WriteString(w, content[1:])
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, sync.OnceFunc(func() { close(finished) })
}

// aroundDownload runs a command, and returns what it says before its download has got
// anywhere and what it says afterwards.
func (m mac) aroundDownload(t *testing.T, finish func(), args ...string) (before, after string) {
	front := m.Command(args...)
	stderr, err := front.StderrPipe()
	must(t, err)
	must(t, front.Start())
	lines := bufio.NewScanner(stderr)
	for !strings.Contains(before, "Downloading") && lines.Scan() {
		before += lines.Text() + "\n"
	}
	finish()
	for lines.Scan() {
		after += lines.Text() + "\n"
	}
	_ = front.Wait() // the caller judges by what was said
	return before, after
}

func newerImage(t *testing.T, m mac) {
	m.Env = append(m.Env, "MIRAGE_CACHE="+t.TempDir())
	const image, name = `{"Release": "26.6"}`, "/UniversalMac_26.6_25G72_Restore.ipsw"
	const comparison = "macOS 26.6 is newer than this Mac's 26.3.1"

	url, finish := serveSlowly(t, image)
	m.Change(func(s *framework.Settings) { s.LatestImage = url + name })
	before, after := m.aroundDownload(t, finish, create("new", "latest")...)
	expect(t, before, comparison, "may fail")
	expect(t, after, comparison, "Update macOS")

	url, finish = serveSlowly(t, image)
	m.addSystem(t, "id = 'mac'\nos = 'macos'\nkind = 'ipsw'", url+name, image)
	before, _ = m.aroundDownload(t, finish, append([]string{"create", "listed", "--system", "mac"}, small...)...)
	expect(t, before, comparison)
}

func noRoom(t *testing.T, m mac) {
	cache := filepath.Join(t.TempDir(), "not made yet")
	m.Env = append(m.Env, "MIRAGE_CACHE="+cache)
	var disk syscall.Statfs_t
	must(t, syscall.Statfs(filepath.Dir(cache), &disk))
	free := int64(disk.Bavail) * disk.Bsize

	// The image would fit, and so would the system, but not both.
	apple := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(free/5*3))
	}))
	defer apple.Close()
	m.Change(func(s *framework.Settings) { s.LatestImage = apple.URL + "/macos.ipsw" })
	expect(t, m.Refused("no_space", create("new", "latest")...), "the restore image and the system", "MIRAGE_CACHE")

	// This file is sparse.
	image := writeImage(t, framework.Image{Release: "26.1"})
	must(t, os.Truncate(image, free))
	expect(t, m.Refused("no_space", create("new", image)...), "for the system")
}

func heldDisk(t *testing.T, m mac) {
	m.Run(create("new", writeImage(t, framework.Image{Release: "26.1", HeldFor: time.Second}))...)
	paths, _ := filepath.Glob(m.Info("new").Dir + "/*.raw")
	rig.Equal(t, "the number of disks", len(paths), 1)
	disk, err := os.Open(paths[0])
	must(t, err)
	defer disk.Close()
	if err := syscall.Flock(int(disk.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		t.Errorf("create returned while the installer held the disk: %v", err)
	}
}

func doubtfulSystem(t *testing.T, m mac) {
	m.Env = append(m.Env, "MIRAGE_CACHE="+t.TempDir())
	const warning = "It may not boot on a Mac."
	url, finish := serveSlowly(t, "an installer")
	m.addSystem(t, "id = 'bsd'\nos = 'other'\nkind = 'iso'\nmac_warning = '"+warning+"'",
		url+"/bsd.iso", "an installer")
	before, _ := m.aroundDownload(t, finish, "create", "first", "--system", "bsd")
	expect(t, before, warning)
	// With nothing to download, only the result can say it.
	expect(t, m.Run("--json", "create", "second", "--system", "bsd"), warning)
}
