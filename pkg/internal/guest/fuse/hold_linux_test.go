package fuse

import (
	"context"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
)

const readWrite = openfiles.Reading | openfiles.Writing

// waysToLoseAName take the name "f" from its file.
var waysToLoseAName = map[string]func(*rig){
	"the guest unlinks it": func(r *rig) { must(r.t, r.remove("f")) },
	"the guest renames over it": func(r *rig) {
		_, err := r.create("new", 0o644)
		must(r.t, err)
		must(r.t, r.rename("new", "f", 0))
	},
	"the host unlinks it": func(r *rig) { must(r.t, os.Remove(r.onHost("f"))) },
	"the host renames over it": func(r *rig) {
		r.putOnHost("new", "other")
		r.renameOnHost("new", "f")
	},
}

// openNew opens a new file of the host's.
func (r *rig) openNew(path, content string, access openfiles.Access) *inode {
	r.t.Helper()
	r.putOnHost(path, content)
	r.refresh()
	return r.open(path, access)
}

func TestAnOpenFileOutlivesItsNameAndASave(t *testing.T) {
	for name, loseName := range waysToLoseAName {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			content := strings.Repeat("0123456789", maxTransfer/8)
			f := r.openNew("f", content, readWrite)
			loseName(r)
			r.refresh()
			before := r.attrOf(f)

			r.save()
			if after := r.attrOf(f); after != before {
				t.Fatalf("the attributes were %+v, and are %+v", before, after)
			}
			must(t, r.append(f, "+"))
			r.save()
			r.wantContent(f, content+"+")

			var local *localFile
			r.locked(func(m *Mount) { local = m.nodes[f.id].copy })
			r.closeForGood(f)
			r.wantError(local.file.Close(), os.ErrClosed)
		})
	}
}

func TestARestoredFileOutlivesItsName(t *testing.T) {
	for name, loseName := range waysToLoseAName {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			f := r.openNew("f", "content", readWrite)
			r.save()
			loseName(r)
			must(t, r.append(f, "+"))
			r.wantContent(f, "content+")
			r.save()
			r.wantContent(f, "content+")
		})
	}
}

func TestAnOpenFileIsOpenedAgainByItsPresentName(t *testing.T) {
	r := newRig(t)
	log := r.openNew("old", "before ", readWrite)
	must(t, r.rename("old", "new", 0))
	r.save()
	must(t, r.append(log, "after"))
	r.wantOnHost("new", "before after")
}

func TestAFileWithAnotherNameStaysOnTheHost(t *testing.T) {
	r := newRig(t)
	linked, rotated := r.openNew("linked", "", readWrite), r.openNew("log", "", readWrite)
	must(t, os.MkdirAll(r.onHost("deep/deeper"), 0o755))
	must(t, os.Link(r.onHost("linked"), r.onHost("deep/deeper/second")))
	must(t, r.remove("linked"))
	r.renameOnHost("log", "log.1")
	r.save()
	must(t, r.append(linked, "one"))
	must(t, r.append(rotated, "two"))
	r.wantOnHost("deep/deeper/second", "one")
	r.wantOnHost("log.1", "two")

	// The guest knows nothing of the folder that has this name.
	r.wantContent(linked, "one")
	r.putOnHost("deep/deeper/second", "three")
	r.refresh()
	r.wantContent(linked, "three")

	must(t, os.Remove(r.onHost("log.1")))
	r.save()
	r.wantContent(rotated, "two")
}

func TestAFileThatLeftTheMountIsCopiedOnlyForReading(t *testing.T) {
	r := newRig(t)
	reader := r.openNew("read", "content", openfiles.Reading)
	writer := r.openNew("written", "", readWrite)
	r.renameOnHost("read", "../read")
	r.renameOnHost("written", "../written")
	r.save()
	r.wantContent(reader, "content")
	r.wantError(r.append(writer, "lost"), unix.ESTALE)
}

// The mount is not told of opens, so it cannot know that this one is open for writing.
func TestAFileThatWasDeletedAtOnceCanBeWritten(t *testing.T) {
	r := newRig(t)
	r.putOnHost("f", "content")
	f := r.use("f")
	must(t, r.remove("f"))
	must(t, r.append(f, "+"))
	r.wantContent(f, "content+")
	must(t, r.setattr(f, setattrIn{Valid: setSize}))
	r.wantContent(f, "")
}

func TestACopyKeepsHoles(t *testing.T) {
	r := newRig(t)
	const size = 4 << 20
	sparse := r.openNew("f", "", readWrite)
	must(t, r.write(sparse, transferIn{Offset: size}, "end"))
	must(t, r.remove("f"))
	r.save()
	must(t, r.append(sparse, "!"))
	r.wantContent(sparse, strings.Repeat("\x00", size)+"end!")
	if used := r.attrOf(sparse).Blocks * 512; used > size/4 {
		t.Fatalf("the copy takes %d bytes", used)
	}
}

func TestAFailedCopyIsReportedAndLosesNothing(t *testing.T) {
	r := newRig(t)
	r.locked(func(m *Mount) { m.options.CopyDir += "/missing" })
	f := r.openNew("scratch", "content", readWrite)
	must(t, r.remove("scratch"))
	ctx, release := context.WithCancel(t.Context())
	err := r.mount.Hold(ctx)
	release()
	if err == nil || !strings.Contains(err.Error(), `"scratch" in `+r.mount.options.Dir) {
		t.Fatalf("got %v, want an error that names the file", err)
	}
	r.wantContent(f, "content")
}

func TestAHeldMountSendsNoRequest(t *testing.T) {
	r := newRig(t)
	ctx, release := context.WithCancel(t.Context())
	must(t, r.mount.Hold(ctx))
	_, result := r.start(opMkdir, r.root, encode(mkdirIn{Mode: 0o755})+terminated("a"), nil)
	r.settle()
	r.refresh()
	r.wantNamesOnHost("")
	release()
	must(t, <-result)
	r.wantNamesOnHost("", "a")
}

// The same steps on a deleted file and on one with a name must give the same content.
func TestACopyBehavesAsTheHostsFile(t *testing.T) {
	r := newRig(t)
	named, deleted := r.openNew("named", "", readWrite), r.openNew("deleted", "", readWrite)
	must(t, r.remove("deleted"))
	r.save()
	random := rand.New(rand.NewPCG(1, 1))
	for step := range 200 {
		in := transferIn{Offset: random.Int64N(99), OpenFlags: pick[uint32](random, 0, unix.O_APPEND)}
		data := strings.Repeat(pick(random, "a", "b", "c"), 1+random.IntN(20))
		set := pick(random,
			setattrIn{},
			setattrIn{Valid: setSize, Size: random.Uint64N(99)},
			setattrIn{Valid: setMode, Mode: pick[uint32](random, 0o600, 0o755)},
			setattrIn{Valid: setModified, Modified: 1234})
		for _, i := range []*inode{named, deleted} {
			must(t, r.write(i, in, data))
			must(t, r.setattr(i, set))
		}
		if step%50 == 0 {
			r.save()
		}
		r.mu.Lock()
		deleted.content = nil
		r.mu.Unlock()
		content, err := os.ReadFile(r.onHost("named"))
		must(t, err)
		r.wantContent(deleted, string(content))
		want, got := r.attrOf(named), r.attrOf(deleted)
		isOtherTime := set.Valid == setModified && got.Modified != want.Modified
		if got.Size != want.Size || got.Mode != want.Mode || isOtherTime {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func TestAnOpenFileKeepsItsAccessWhateverItsMode(t *testing.T) {
	r := newRig(t)
	pack, err := r.create("pack", 0o444)
	must(t, err)
	lock := wholeFile(1, unix.F_WRLCK)
	lock.Handle = createdHandle
	must(t, r.setLock(pack, lock))
	r.save()
	must(t, r.write(pack, transferIn{Handle: createdHandle}, "content"))
	r.wantOnHost("pack", "content")
	if mode := r.attrOf(pack).Mode & 0o777; mode != 0o444 {
		t.Fatalf("the mode is now %o", mode)
	}
}
