package client_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/tests/rig"
)

func TestFilesKeepTheContractOfIOFS(t *testing.T) {
	vm := tempVM(t, remote(t, time.Hour))
	sh(t, vm, `mkdir -p /t/a/b /t/empty; cd /t; printf hi >'a/b/x y'; : >a.txt; ln -s 'a/b/x y' link`)
	rig.Must(t, fstest.TestFS(vm.FS(t.Context(), "/t"), "a/b/x y", "a.txt", "empty", "link"))

	sh(t, vm, "mkdir /many; cd /many; seq 1001 | xargs touch")
	entries, err := vm.FS(t.Context(), "/").ReadDir("many")
	rig.Must(t, err)
	rig.Equal(t, "the entries of two pages", len(entries), 1001)
}

func TestLinksAndErrors(t *testing.T) {
	vm := tempVM(t, remote(t, time.Hour))
	sh(t, vm, `mkdir -p /t/a/b /t/empty; cd /t; printf hello >a/file; chmod 4750 a/file
		ln -s a/b short; ln -s ../file a/b/up; ln -s loop loop; ln -s nothing dangling; ln -s /t/empty hollow`)
	files := vm.FS(t.Context(), "/t")

	info, err := files.Stat("short/up")
	rig.Must(t, err)
	rig.Equal(t, "name", info.Name(), "up")
	rig.Equal(t, "size", info.Size(), 5)
	rig.Equal(t, "mode", info.Mode(), fs.ModeSetuid|0o750)
	for name, want := range map[string]int{"short": 1, "hollow": 0} {
		entries, err := files.ReadDir(name)
		rig.Must(t, err)
		rig.Equal(t, "entries of "+name, len(entries), want)
	}

	for name, want := range map[string]error{
		"missing": fs.ErrNotExist, "dangling": fs.ErrNotExist, "loop": fs.ErrInvalid, "../t": fs.ErrInvalid,
	} {
		_, openErr := files.Open(name)
		_, readErr := files.ReadFile(name)
		_, listErr := files.ReadDir(name)
		if !errors.Is(openErr, want) || !errors.Is(readErr, want) || !errors.Is(listErr, want) {
			t.Errorf("%s: want %v, got %v, %v and %v", name, want, openErr, readErr, listErr)
		}
	}
	_, err = files.ReadDir("a/file")
	rig.Equal(t, "listing a file", errors.Is(err, fs.ErrInvalid), true)
	_, err = files.ReadLink("a/file")
	rig.Equal(t, "a file as a link", errors.Is(err, fs.ErrInvalid), true)
}

func TestLargeFiles(t *testing.T) {
	bothWays(t, func(t *testing.T, c *client.Client) {
		vm := tempVM(t, c)
		files := vm.FS(t.Context(), "/")
		content := make([]byte, 1<<20+1)
		rand.Read(content)
		rig.Must(t, vm.WriteFile(t.Context(), "/new/large", bytes.NewReader(content), 0o600))

		broken := errors.New("broken")
		partial := io.MultiReader(strings.NewReader("partial"), iotest.ErrReader(broken))
		rig.Equal(t, "a write that fails", errors.Is(vm.WriteFile(t.Context(), "/new/large", partial, 0), broken), true)
		read, err := files.ReadFile("new/large")
		rig.Must(t, err)
		rig.Equal(t, "the content is the first", bytes.Equal(read, content), true)
		rig.Equal(t, "mode", sh(t, vm, "stat -c %a /new/large"), "600\n")
	})
}
