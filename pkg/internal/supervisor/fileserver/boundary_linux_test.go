package fileserver

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestAnOpenFileObeysTheNameThatTheHostGivesIt(t *testing.T) {
	for target, isReadable := range map[string]bool{
		".git/hooks/pre-commit": true, ".git/config": true, "RO/f": true, "../outside": true,
		"vault": false, ".env": false,
	} {
		for _, isKept := range []bool{false, true} {
			top := gittest.Folder(t, t.TempDir(), "git init -q; mkdir RO; echo '#' > f; chmod 644 f")
			mount := vm.Mount{Host: top, Hide: []string{"vault"}, Credentials: config.Defaults().CredentialFiles}
			a := connect(t, mount, "ro")
			file := remotefs.Request{Op: remotefs.Write, Path: "f", Inode: a.inodeAt("f"), Flags: readWrite}
			a.must(file)
			if isKept {
				file.Op = remotefs.Keep
				a.must(file)
			}
			check(t, os.Rename(top+"/f", top+"/"+target))
			check(t, os.WriteFile(top+"/"+target, []byte("#KEY="+secret), 0o644))

			file.Mode = 0o200
			file.Size = 99
			file.Data = []byte(planted)
			for _, file.Nameless = range []bool{false, true} {
				for _, file.Op = range []remotefs.Op{remotefs.Write, remotefs.SetMode} {
					if a.ask(file).Errno == 0 {
						t.Errorf("%s: operation %d works", target, file.Op)
					}
				}
				file.Op = remotefs.Read
				// A file that is not kept may have been closed by now.
				got := strings.Contains(string(a.ask(file).Data), secret)
				if got != isReadable && (got || isKept) {
					t.Errorf("%s: is readable: %v", target, got)
				}
			}
			a.stop()
		}
	}
}

func TestAKeptFileCanBeWrittenAfterTheHostRotatesIt(t *testing.T) {
	a, top := connectTo(t, "touch log")
	file := remotefs.Request{Op: remotefs.Keep, Path: "log", Inode: a.inodeAt("log"), Flags: readWrite}
	a.must(file)
	check(t, os.Rename(top+"/log", top+"/log.1"))
	file.Op = remotefs.Write
	file.Data = []byte("x")
	a.must(file)
	if got := contentOf(t, top+"/log.1"); got != "x" {
		t.Errorf("it holds %q", got)
	}
}

func TestAFileThatStaysOpenIsJudgedAgain(t *testing.T) {
	a, top := connectTo(t, "mkdir -p x/hooks; touch x/hooks/update")
	write := remotefs.Request{Op: remotefs.Write, Path: "x/hooks/update", Data: []byte("x")}
	write.Inode = a.inodeAt(write.Path)
	a.must(write)
	a.inspect(func(s *Server) {
		gittest.Sh(t, top, "git init -q --bare x")
		if h := s.files.recent[write.Inode]; h != nil {
			h.used = time.Now().Add(time.Hour)
			h.judged = h.judged.Add(-verdictLifetime)
		}
	})
	if got := unix.Errno(a.ask(write).Errno); got != unix.EPERM {
		t.Errorf("got %v", got)
	}
}

func TestNoNewOperationChangesWhatIsProtected(t *testing.T) {
	mount := mountProject(t)
	a := connect(t, mount)
	defer a.stop()
	const hook = ".git/hooks/pre-push"
	check(t, os.Chmod(mount.Host+"/"+hook, 0o400))
	check(t, os.WriteFile(mount.Host+"/f", []byte(planted), 0o644))
	before := fingerprint(t, mount.Host+"/.git")
	temporary := a.must(remotefs.Request{Op: remotefs.CreateTemporary, Path: ".git", Mode: 0o755}).Attr.Inode
	a.must(remotefs.Request{Op: remotefs.Write, Inode: temporary, Nameless: true, Data: []byte(planted)})
	requests := []remotefs.Request{
		{Op: remotefs.Link, Path: ".git/hooks/update", Inode: temporary},
		{Op: remotefs.Link, Path: ".git/config.worktree", Inode: temporary},
		{Op: remotefs.CreateFile, Path: ".git/hooks/update", Flags: remotefs.Create},
		{Op: remotefs.CreateFile, Path: ".git/hooks/update", Flags: remotefs.Create | readWrite},
		{Op: remotefs.Keep, Path: hook, Flags: readWrite | remotefs.DespiteMode},
		{Op: remotefs.SetLock, Path: hook, Flags: readWrite | remotefs.DespiteMode},
		{Op: remotefs.SetXattr, Path: hook, Data: []byte("user.a\x00b")},
	}
	for _, path := range []string{hook, ".git/config", ".git/hooks"} {
		requests = append(requests,
			remotefs.Request{Op: remotefs.Rename, Path: "f", Data: []byte(path), Flags: remotefs.Exchange},
			remotefs.Request{Op: remotefs.Rename, Path: path, Data: []byte("f"), Flags: remotefs.Exchange},
			remotefs.Request{Op: remotefs.Write, Path: path, Data: []byte(planted), Flags: remotefs.DespiteMode},
			remotefs.Request{Op: remotefs.Allocate, Path: path, Length: 9, Mode: unix.FALLOC_FL_ZERO_RANGE},
			remotefs.Request{Op: remotefs.SetSize, Path: path, Flags: remotefs.DespiteMode},
			remotefs.Request{Op: remotefs.SetMode, Path: path},
		)
	}
	for _, q := range requests {
		if q.Inode == 0 {
			q.Inode = a.inodeAt(q.Path)
		}
		if a.ask(q).Errno == 0 {
			t.Errorf("%+v works", q)
		}
	}
	if after := fingerprint(t, mount.Host+"/.git"); after != before {
		t.Errorf("%s became\n%s", before, after)
	}
}

func TestMiragesOwnAttributesAreOutOfReach(t *testing.T) {
	a, _ := connectTo(t, "touch f; chmod 444 f")
	owner := remotefs.Owner{UID: 7, GID: 8, IsSet: true}
	file := remotefs.Request{Op: remotefs.SetOwner, Path: "f", Inode: a.inodeAt("f"), Owner: owner}
	a.must(file)
	for _, name := range []string{ownerAttribute, "user.MIRAGE.owner", "user.mirage.made", "security.x"} {
		file.Data = []byte(name)
		for _, file.Op = range []remotefs.Op{remotefs.GetXattr, remotefs.SetXattr, remotefs.RemoveXattr} {
			if a.ask(file).Errno == 0 {
				t.Errorf("operation %d on %s works", file.Op, name)
			}
		}
	}
	file.Op = remotefs.ListXattrs
	if names := a.must(file).Data; len(names) > 0 {
		t.Errorf("listed %q", names)
	}
	file.Op = remotefs.SetTimes
	if got := a.must(file).Attr; got.Owner != owner || got.Mode != unix.S_IFREG|0o444 {
		t.Errorf("got %+v", got)
	}
}

func TestNoFlagTellsOfAHiddenName(t *testing.T) {
	a, top := connectTo(t, "touch a lock z.key", "*.key")
	for _, op := range []remotefs.Op{remotefs.List, remotefs.ListNames} {
		if a.must(remotefs.Request{Op: op, Size: 2}).More {
			t.Errorf("operation %d says that there is more", op)
		}
	}
	lock := remotefs.Request{Op: remotefs.SetLock, Path: "lock", Inode: a.inodeAt("lock")}
	lock.Flags = remotefs.ForReading
	check(t, os.WriteFile(top+"/z.key", []byte(secret), 0o644))
	if a.must(lock).Has(remotefs.HasChanges) {
		t.Error("a lock tells of a hidden file's change")
	}
	check(t, os.WriteFile(top+"/a", []byte("x"), 0o644))
	if !a.must(lock).Has(remotefs.HasChanges) {
		t.Error("a lock does not tell of a visible file's change")
	}
}

func TestAHiddenNameIsNotReportedAfterItsFolderMoves(t *testing.T) {
	a, top := connectTo(t, "mkdir conf; touch conf/a.key", "conf/*.key")
	a.must(remotefs.Request{Op: remotefs.List, Path: "conf"})
	check(t, os.Remove(top+"/conf/a.key"))
	a.must(remotefs.Request{Op: remotefs.Rename, Path: "conf", Data: []byte("b")})
	for _, change := range a.checkAll() {
		if strings.HasSuffix(change.Path, ".key") {
			t.Errorf("reported %+v", change)
		}
	}
}

func TestALockerServesOneFile(t *testing.T) {
	a, top := connectTo(t, "touch f g; chmod 4755 f")
	lock := remotefs.Request{Op: remotefs.SetLock, Path: "f", Inode: a.inodeAt("f"), Flags: remotefs.ForReading}
	a.must(lock)
	if info, err := os.Stat(top + "/f"); err != nil || info.Mode()&fs.ModeSetuid == 0 {
		t.Errorf("a shared lock has changed the mode: %v", err)
	}
	lock.Path = "g"
	lock.Inode = a.inodeAt("g")
	if got := unix.Errno(a.ask(lock).Errno); got != unix.ESTALE {
		t.Errorf("got %v", got)
	}
}

func TestABatchFindsNoFolderUnderItsOldName(t *testing.T) {
	a, top := connectTo(t, "mkdir -p d/hooks")
	create := remotefs.Request{Op: remotefs.CreateFile, Path: "d/hooks/f", Flags: remotefs.Create, Mode: 0o644}
	a.ask(
		remotefs.Request{Op: remotefs.Unlink, Path: create.Path},
		remotefs.Request{Op: remotefs.Rename, Path: "d", Data: []byte(".git")},
		create,
	)
	if entries, err := os.ReadDir(top + "/.git/hooks"); err != nil || len(entries) > 0 {
		t.Errorf("got %v and %v", entries, err)
	}
}

func TestAGuestThatReadsNoRepliesHoldsUpNoOther(t *testing.T) {
	deaf, top := connectTo(t, "true")
	other := connect(t, vm.Mount{Host: top})
	defer other.stop()
	check(t, deaf.conn.Ask(remotefs.Request{Op: remotefs.Mkdir, Path: "d", Mode: 0o755}))
	check(t, deaf.conn.Flush())
	for other.inodeAt("d") == 0 {
		time.Sleep(time.Millisecond)
	}
	other.must(remotefs.Request{Op: remotefs.Rmdir, Path: "d"})
}

func TestTheTrackerStoresNoHugeName(t *testing.T) {
	a, _ := connectTo(t, "touch f", "*.key")
	handle := a.must(remotefs.Request{Op: remotefs.Open, Path: "f", Flags: readWrite}).Handle
	a.must(remotefs.Request{Op: remotefs.Write, Handle: handle, Path: strings.Repeat("x", remotefs.MaxData)})
	if a.ask(remotefs.Request{Op: remotefs.Stat, Path: strings.Repeat("x", 4000) + ".key"}).Attr.Tracked {
		t.Error("a name that no file can have is tracked")
	}
	a.inspect(func(s *Server) {
		if slices.ContainsFunc(s.tracker.queue, func(key nameKey) bool { return len(key.name) > maxName }) {
			t.Error("it is pending")
		}
	})
}

func TestTheQueueOfAGuestThatTakesNoReportsIsBounded(t *testing.T) {
	a, _ := connectTo(t, "true")
	a.must(remotefs.Request{Op: remotefs.List})
	a.inspect(func(s *Server) {
		tracker := s.tracker
		for i := range 3 * maxPending {
			key := nameKey{parent: tracker.folderAt(""), name: fmt.Sprint(i)}
			tracker.add(key, stamp{})
			tracker.flag(key, remotefs.Written)
			tracker.forget(key)
		}
		if got := max(len(tracker.queue), len(tracker.pending)); got > 2*maxPending+2 {
			t.Errorf("%d names are pending", got)
		}
		// A full queue must not make the folders that are tracked no more suspect.
		tracker.forget(nameKey{parent: tracker.above})
	})
	a.checkAll()
}

func TestKeptFilesAndLockersAreLimited(t *testing.T) {
	a, _ := connectTo(t, "touch f")
	lock := remotefs.Request{Op: remotefs.SetLock, Path: "f", Inode: a.inodeAt("f"), Flags: remotefs.WholeFile}
	temporary := remotefs.Request{Op: remotefs.CreateTemporary}
	for lock.Locker = 0; lock.Locker < maxHandles/2; lock.Locker++ {
		a.ask(lock, temporary)
	}
	keep := remotefs.Request{Op: remotefs.Keep, Path: "f", Inode: lock.Inode}
	for _, q := range []remotefs.Request{lock, temporary, keep} {
		if a.ask(q).Errno == 0 {
			t.Errorf("operation %d has no limit", q.Op)
		}
	}
}

func TestRootCanChangeAFolderThatIsNotWritable(t *testing.T) {
	a, top := connectTo(t, "mkdir d; touch d/old; chmod 555 d")
	for _, q := range []remotefs.Request{
		{Op: remotefs.CreateFile, Path: "d/new", Flags: remotefs.Create, Mode: 0o644},
		{Op: remotefs.Unlink, Path: "d/old"},
		{Op: remotefs.Unlink, Path: "d/new"},
	} {
		if got := unix.Errno(a.ask(q).Errno); got != unix.EACCES {
			t.Errorf("another user's operation %d: got %v", q.Op, got)
		}
		q.Flags |= remotefs.DespiteFolderMode
		a.must(q)
	}
	if info, err := os.Stat(top + "/d"); err != nil || info.Mode().Perm() != 0o555 {
		t.Errorf("the folder's mode has changed: %v", err)
	}
}

func TestAFolderCanBeSwappedWithALinkThatLoops(t *testing.T) {
	a, top := connectTo(t, "mkdir d; touch d/f; ln -s loop loop")
	a.must(remotefs.Request{Op: remotefs.Rename, Path: "d", Data: []byte("loop"), Flags: remotefs.Exchange})
	if _, err := os.Stat(top + "/loop/f"); err != nil {
		t.Error(err)
	}
}

func TestLockedRangesAreLimited(t *testing.T) {
	a, _ := connectTo(t, "touch f")
	lock := remotefs.Request{Op: remotefs.SetLock, Path: "f", Inode: a.inodeAt("f"), Flags: remotefs.ForWriting}
	a.must(lock)
	// Each hole cuts a range in two.
	hole := lock
	hole.Flags = 0
	hole.Length = 1
	for hole.Offset = 1; hole.Offset < 2*maxLockedRanges-1; hole.Offset += 2 {
		a.must(hole)
	}
	if got := a.ask(hole).Errno; got != linuxErrno(unix.ENOLCK) {
		t.Errorf("one range too many: got %v", unix.Errno(got))
	}
	a.must(lock)
	a.must(hole)
}

func TestTheFirstAgentGetsNothingNew(t *testing.T) {
	a, top := connectTo(t, "mkdir d")
	for op := remotefs.CreateFile; op <= remotefs.ListNames; op++ {
		if got := unix.Errno(a.send(remotefs.Request{Op: op}).Errno); got != unix.EINVAL {
			t.Errorf("operation %d: got %v", op, got)
		}
	}
	open := remotefs.Request{Op: remotefs.Open, Path: "d/f", Flags: readWrite | remotefs.Create, Mode: 0o644}
	handle := a.send(open).Handle
	reply := a.send(
		remotefs.Request{Op: remotefs.Write, Handle: handle, Data: []byte("abc")},
		remotefs.Request{Op: remotefs.SetSize, Path: "d/f", Offset: 2},
		remotefs.Request{Op: remotefs.Sync, Handle: handle},
		remotefs.Request{Op: remotefs.Unlink, Path: "d/f"},
		remotefs.Request{Op: remotefs.Read, Handle: handle, Size: 9},
	)
	if string(reply.Data) != "ab" || reply.Tag != 0 || contentOf(t, top+"/d/f") != "" {
		t.Errorf("got %+v", reply)
	}
	a.inspect(func(s *Server) {
		if s.tracker != nil {
			t.Error("its names are tracked")
		}
	})
}

func TestPagesOfNamesAreInOrder(t *testing.T) {
	a, _ := connectTo(t, "touch $(seq 100 399)", "2*")
	for _, op := range []remotefs.Op{remotefs.List, remotefs.ListNames} {
		var names []string
		for q, more := (remotefs.Request{Op: op, Size: 7}), true; more; {
			reply := a.must(q)
			entries, err := reply.Entries()
			check(t, err)
			for _, entry := range entries {
				names = append(names, entry.Name)
				q.Data = []byte(entry.Name)
			}
			more = reply.More
		}
		if len(names) != 200 || !slices.IsSorted(names) {
			t.Errorf("operation %d lists %v", op, names)
		}
	}
}

func TestASingleFileKeepsItsProtection(t *testing.T) {
	top := gittest.Folder(t, t.TempDir(), project)
	for _, name := range []string{".git/hooks/pre-push", ".envrc", "twin", "scripts/lint"} {
		path := top + "/" + name
		before := contentOf(t, path)
		a := connect(t, vm.Mount{Host: path, IsFile: true})
		if got := unix.Errno(a.ask(remotefs.Request{Op: remotefs.Write, Data: []byte("x")}).Errno); got != unix.EPERM {
			t.Errorf("%s: got %v", name, got)
		}
		if got := a.must(remotefs.Request{Op: remotefs.Read, Size: 99}).Data; string(got) != before {
			t.Errorf("%s: read %q", name, got)
		}
		a.stop()
	}
}
