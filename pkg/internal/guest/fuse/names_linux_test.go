package fuse

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// wantAt looks a path up anew, so that the mount's own tree must have it.
func (r *rig) wantAt(path string, want *inode) {
	r.t.Helper()
	r.mu.Lock()
	r.dropNamesOf(want)
	r.mu.Unlock()
	if r.find(path) != want {
		r.t.Fatalf("%s is another file than it should be", path)
	}
}

func TestPipesAndSocketsAreRenamedInTheGuestAlone(t *testing.T) {
	for _, kind := range []uint32{unix.S_IFIFO, unix.S_IFSOCK} {
		r := newRig(t)
		r.putOnHost("file", "content")
		r.putOnHost("victim", "")
		must(t, r.mkdir("dir"))
		special, err := r.mknod("special", kind)
		must(t, err)
		file := r.find("file")

		must(t, r.rename("special", "dir/special", 0))
		r.wantError(r.remove("dir"), unix.ENOTEMPTY)
		must(t, r.rename("dir", "moved", 0))
		r.save()
		r.wantAt("moved/special", special)

		must(t, r.rename("moved/special", "file", unix.RENAME_EXCHANGE))
		r.wantAt("file", special)
		r.wantAt("moved/special", file)
		r.wantOnHost("moved/special", "content")

		must(t, r.rename("file", "victim", 0))
		r.refresh()
		r.wantAt("victim", special)
		r.wantNamesOnHost("", "moved")

		must(t, r.rename("moved/special", "victim", 0))
		r.wantAt("victim", file)
		r.wantOnHost("victim", "content")
		r.wantNames(r.root, "moved", "victim")
	}
}

func TestAPipeOutlivesTheFolderOfAnotherOfItsNames(t *testing.T) {
	r := newRig(t)
	must(t, r.mkdir("dir"))
	pipe, err := r.mknod("pipe", unix.S_IFIFO)
	must(t, err)
	must(t, r.link(pipe, "dir/pipe"))
	must(t, os.Remove(r.onHost("dir")))
	r.save()
	r.wantAt("pipe", pipe)
}

func TestAFolderInUseFollowsARename(t *testing.T) {
	for name, run := range map[string]func(r *rig, change func()){
		"attached": func(_ *rig, change func()) { change() },
		"saved":    (*rig).saveAnd,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.putOnHost("a/b/file", "old")
			must(t, r.stamp("a"))
			r.wantNames(r.root, "a")
			cwd := r.use("a/b")
			r.wantContent(r.find("a/b/file"), "old")
			run(r, func() {
				r.renameOnHost("a", "renamed")
				r.putOnHost("renamed/b/file", "new")
			})
			r.refresh()
			file, err := r.lookup(cwd, "file")
			must(t, err)
			r.wantContent(file, "new")
			must(t, r.call(opMkdir, cwd, encode(mkdirIn{Mode: 0o755})+terminated("made"), nil))
			r.wantNamesOnHost("renamed/b", "file", "made")
			r.wantAt("renamed/b", cwd)
		})
	}
}

func TestAFolderInUseComesBackUnderItsName(t *testing.T) {
	r := newRig(t)
	r.putOnHost("a/b/old", "")
	cwd := r.use("a/b")
	for _, name := range []string{"first", "second"} {
		must(t, os.RemoveAll(r.onHost("a")))
		r.refresh()
		r.wantNames(cwd)
		r.putOnHost("a/b/"+name, "")
		r.refresh()
		r.wantNames(cwd, name)
	}
	r.wantAt("a/b", cwd)
}

// Whether a disk reuses an inode is up to it, so this tells the mount that one has.
func TestANewFolderWithAnOldInodeIsAnotherFolder(t *testing.T) {
	for name, times := range map[string][2]int64{
		"it is newer":             {1e18 + 1, 1e18 + 2},
		"both are of one archive": {1e18, 1e18},
	} {
		t.Run(name, func(t *testing.T) {
			newRig(t).locked(func(m *Mount) {
				attr := remotefs.Attr{Inode: 7, Mode: unix.S_IFDIR, Modified: times[0]}
				old := m.learn(m.root, "old", attr)
				m.remember(old)
				m.learn(m.root, "old", remotefs.Attr{})
				attr.Modified = times[1]
				if m.learn(m.root, "new", attr) == old {
					t.Error("a process in the old folder is now in the new one")
				}
			})
		})
	}
}

func TestANodeKeepsItsType(t *testing.T) {
	r := newRig(t)
	must(t, r.mkdir("name"))
	dir := r.use("name")
	var result chan error
	r.whileDetached(func() {
		must(t, os.Remove(r.onHost("name")))
		r.putOnHost("name", "content")
		_, result = r.start(opSetattr, dir, encode(setattrIn{Valid: setModified}), nil)
		r.settle()
	})
	<-result
	r.refresh()
	if r.find("name") == dir {
		t.Fatal("the folder has become a file")
	}
}
