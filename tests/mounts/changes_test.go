package mounts_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// original makes the files that each of hostChanges begins with. OUTSIDE is a path beside the mount.
const original = `
	put file old | utime file 1000000000 | link file OUTSIDE | symlink file link
	mkdir d | mkdir d/sub | put d/sub/file inner | mkdir other | mkdir other/sub | put other/sub/file OTHER`

// looks go by name first, since a listing would refresh what the guest knows of each name.
var looks = []string{
	"cat file", "stat file type mode size links mtime", "readlink link", "cat link", "cat missing",
	"cat d/sub/file", "cat d/sub/missing", "stat d type mode", "cat missing/sub/file", "cat other/sub/file",
	"getxattr file user.a", "ls .", "ls d/sub",
}

var hostChanges = []struct{ name, script string }{
	{"append", "append file er"},
	{"truncate", "truncate file 1"},
	{"same size and mtime", "overwrite file new | utime file 1000000000"},
	{"mapping", "open f file rdwr | map f | poke f 0 new"},
	{"outside link", "overwrite OUTSIDE new"},
	{"outside link and same mtime", "overwrite OUTSIDE new | utime OUTSIDE 1000000000"},
	{"outside link removed", "unlink OUTSIDE"},
	{"chmod", "chmod file 0600 | chmod d 0700"},
	{"touch", "utime file 1000000000 1"},
	{"xattr", "setxattr file user.a new"},
	{"delete", "unlink file"},
	{"delete and create", "unlink d/sub/file | put d/sub/file INNER"},
	{"save by rename", "put tmp new | utime tmp 1000000000 | rename tmp file"},
	{"link changed", "unlink link | symlink d/sub/file link"},
	{"missing name", "put missing new"},
	{"missing name below", "put d/sub/missing new"},
	{"file to folder", "unlink file | mkdir file"},
	{"folder renamed", "rename d missing"},
	{"folder renamed and edited", "rename d missing | overwrite missing/sub/file INNER"},
	{"folder moved out", "rename d OUTSIDE-folder"},
	{"folder replaced", "rename d old | rename other d"},
	{"folders exchanged", "rename d other exchange"},
	{"folder made anew", "unlink d/sub/file | rmdir d/sub | mkdir d/sub | put d/sub/missing new"},
	{"folder to file", "unlink d/sub/file | rmdir d/sub | rmdir d | put d new"},
	{"folder to link", "rename d old | symlink other d"},
}

// changeTest has a folder for each of hostChanges, all of which the guest has cached.
type changeTest struct {
	box
	hostSide, guestSide process
	outside             string
}

func newChangeTest(b box) changeTest {
	c := changeTest{b, b.hostProcess(), b.guestProcess(), b.t.TempDir()}
	for i := range hostChanges {
		c.hostSide.do("mkdir " + c.folderOf(i))
		c.inFolder(i, original)
	}
	c.compare(c.allLooks())
	return c
}

func (c changeTest) folderOf(i int) string { return strings.ReplaceAll(hostChanges[i].name, " ", "-") }

func (c changeTest) inFolder(i int, script string) {
	c.t.Helper()
	script = strings.ReplaceAll(script, "OUTSIDE", filepath.Join(c.outside, c.folderOf(i)))
	c.hostSide.do("chdir " + c.folderOf(i) + " | " + script + " | chdir ..")
}

func (c changeTest) looksAt(i int) []string {
	return slices.Concat([]string{"chdir " + c.folderOf(i)}, looks, []string{"chdir .."})
}

func (c changeTest) allLooks() (calls []string) {
	for i := range hostChanges {
		calls = append(calls, c.looksAt(i)...)
	}
	return calls
}

// change makes one change, which must be one that the looks can tell.
func (c changeTest) change(i int) {
	before := c.hostSide.ask(c.looksAt(i)...)
	c.inFolder(i, hostChanges[i].script)
	if slices.Equal(c.hostSide.ask(c.looksAt(i)...), before) {
		c.t.Fatalf("%s changes nothing", hostChanges[i].name)
	}
}

func (c changeTest) changeAll() {
	for i := range hostChanges {
		c.change(i)
	}
}

// compare checks that the guest's next command sees what the host does.
func (c changeTest) compare(calls []string) {
	c.t.Helper()
	wanted := c.hostSide.ask(calls...)
	var folder string
	for i, got := range c.guestSide.ask(calls...) {
		if name, ok := strings.CutPrefix(calls[i], "chdir "); ok {
			folder = name
		}
		if got != wanted[i] {
			c.t.Errorf("%s: %s\n\tin the guest %s\n\ton the host  %s", folder, calls[i], got, wanted[i])
		}
	}
}

func testHostChanges(b box) {
	b.run("next command", func(b box) {
		c := newChangeTest(b)
		for i := range hostChanges {
			c.change(i)
			c.compare(c.looksAt(i))
		}
	})
	b.run("running process", func(b box) {
		b.onHost("echo old > file")
		b.inGuest(`cat file; test -e new
			(until grep -q new file && test -e new; do sleep 0.05; done; mkdir seen) > /dev/null 2>&1 &`)
		b.onHost("echo new > file; touch new")
		b.awaitFile("seen")
	})
}

func testChangesThatNoEventReports(b box) {
	while := func(name, stop, carryOn string) {
		b.run(name, func(b box) {
			c := newChangeTest(b)
			b.h.Run(stop, b.vm)
			c.changeAll()
			b.h.Run(carryOn, b.vm)
			c.compare(c.allLooks())
		})
	}
	while("paused", "pause", "resume")
	while("suspended", "suspend", "start")
	b.run("overflow", func(b box) {
		c := newChangeTest(b)
		thaw := rig.Freeze(b.t, b.h.Info(b.vm).SupervisorPID)
		overflowEvents(b)
		c.changeAll()
		thaw()
		c.compare(c.allLooks())
	})
	// Only the first write to a page of a mapping changes the file's times.
	b.run("mapping written twice", func(b box) {
		host, guest := b.hostProcess(), b.guestProcess()
		host.do("put file old | open f file rdwr | map f | poke f 0 one")
		guest.do(`cat file => "one"`)
		host.do("poke f 0 two")
		guest.do(`cat file => "two"`)
	})
}

// overflowEvents makes more events in a folder than an inotify queue holds.
func overflowEvents(b box) {
	limit, err := strconv.Atoi(b.onHost("cat /proc/sys/fs/inotify/max_queued_events; touch noise0 noise1"))
	rig.Must(b.t, err)
	// The kernel merges an event only with the one before it.
	for i := range limit + 1 {
		rig.Must(b.t, os.Chmod(filepath.Join(b.host, fmt.Sprint("noise", i%2)), 0o644))
	}
}

func TestWithoutWatches(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	// The limit is that of a new user namespace, in which the supervisor stays.
	limited := h.In(t)
	limited.Prefix = []string{
		"unshare", "--user", "--map-root-user",
		"sh", "-c", `echo 0 > /proc/sys/user/max_inotify_watches && exec "$@"`, "sh",
	}
	b := startBox(t, limited)
	b.h = h
	b.run("changes", testHostChanges)
	b.run("open", testOpenFiles)
}

func testOpenFiles(b box) {
	host, guest := b.hostProcess(), b.guestProcess()
	host.do("put deleted one | put replaced two | put moved three | mkdir d | put d/inner four | put log a")
	guest.do(`
		open deleted deleted rdwr | open replaced replaced rdonly | open moved moved rdwr
		open inner d/inner rdonly | open log log wronly,append | write log b`)
	host.do(`
		unlink deleted | put tmp new | rename tmp replaced | rename moved elsewhere
		unlink d/inner | rmdir d | append log c`)
	guest.do(`
		ls . => [elsewhere log replaced] | cat replaced => "new"
		pread deleted 0 9 => "one" | pwrite deleted 3 more | fstat deleted size links => 7 0
		pread replaced 0 9 => "two" | pread inner 0 9 => "four" | pwrite moved 0 THREE | write log d`)
	host.do(`ls . => [elsewhere log replaced] | cat elsewhere => "THREE" | cat log => "abcd"`)

	// A process need not sync a mapping before it ends.
	guest.do("map moved | poke moved 0 final")
	guest.end("exit")
	host.do(`cat elsewhere => "final"`)
}

// Linux refuses to run a file that any process, such as the supervisor, has open for writing.
func testNewPrograms(b box) {
	for _, word := range []string{"built", "rebuilt"} {
		b.inGuest(fmt.Sprintf(`echo 'int puts(); int main() { puts("%s"); return 0; }' > main.c &&
			tcc -o program main.c && cp program copy`, word))
		rig.Equal(b.t, "on the host", b.onHost("./program && ./copy"), word+"\n"+word)
		rig.Equal(b.t, "in the guest", b.inGuest("./program"), word)
	}
	b.onHost("cat /bin/echo > program")
	rig.Equal(b.t, "after the host wrote it", b.inGuest("./program rewritten"), "rewritten")
}

func testReplacedInALoop(b box) {
	// The probe's call reread knows the size that goes with each letter.
	replace := func(version int) {
		letter := byte('a' + version%26)
		rig.Must(b.t, os.WriteFile(b.host+"/tmp", bytes.Repeat([]byte{letter}, 1000*int(letter)), 0o644))
		rig.Must(b.t, os.Rename(b.host+"/tmp", b.host+"/file"))
	}
	replace(0)
	guest := b.guestProcess()
	guest.do("begin reader reread file 100 ; mkdir done")
	version := 0
	rig.Eventually(b.t, "the guest has read enough", func() bool {
		for range 5 {
			version++
			replace(version)
		}
		_, err := os.Stat(b.host + "/done")
		return err == nil
	})
	guest.do("finish reader => ok; ok")
}

func testWorkingFolder(b box) {
	host, guest := b.hostProcess(), b.guestProcess()
	host.do("mkdir a | mkdir a/b | put a/b/file old")
	guest.do("chdir a/b")
	inPlace := "getcwd => " + b.guest + `/a/b | cat file => "old" | cat ../b/file => "old"`

	host.do("put a/sibling x | put a/b/new x | chmod a 0775 | chmod a/b 0775 | utime a/b 1000000000")
	guest.do(inPlace)
	thaw := rig.Freeze(b.t, b.h.Info(b.vm).SupervisorPID)
	overflowEvents(b)
	thaw()
	guest.do(inPlace)
	b.h.Run("suspend", b.vm)
	guest.do(inPlace)

	host.do("rename a renamed | overwrite renamed/b/file new")
	guest.do(`cat file => "new" | put made x | ls . => [file made new]`)
	host.do("ls renamed/b => [file made new]")
}
