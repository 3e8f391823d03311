package fileserver

import (
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestAFileThatWasLookedUpCanBeReadHoweverSoonItIsReplaced(t *testing.T) {
	top := t.TempDir()
	replace := func() error {
		if err := os.WriteFile(top+"/new", []byte("content"), 0o644); err != nil {
			return err
		}
		return os.Rename(top+"/new", top+"/file")
	}
	check(t, replace())
	a := connect(t, vm.Mount{Host: top})
	defer a.stop()
	for range 500 {
		// So few cannot outrun the server each time that it looks.
		var host errgroup.Group
		host.Go(func() (err error) {
			for i := 0; i < holdTries/2 && err == nil; i++ {
				err = replace()
			}
			return err
		})
		for range 3 {
			file := a.must(remotefs.Request{Op: remotefs.Stat, Path: "file"}).Attr
			a.must(remotefs.Request{Op: remotefs.Read, Path: "file", Inode: file.Inode, Size: 99})
		}
		check(t, host.Wait())
	}
}
