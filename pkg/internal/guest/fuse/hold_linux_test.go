package fuse

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestAnOpenFileOutlivesItsNameAndASave(t *testing.T) {
	for name, loseName := range map[string]func(*rig){
		"the guest unlinks it": func(r *rig) { r.unlink("f") },
		"the guest renames over it": func(r *rig) {
			r.openFile("new", unix.O_CREAT|unix.O_WRONLY)
			r.must(func() error { return r.rename(r.root(), r.root(), "new", "f") })
		},
		"the host unlinks it": func(r *rig) { must(r.t, os.Remove(r.dir+"/f")) },
		"the host renames over it": func(r *rig) {
			r.putOnHost("new", "other")
			must(r.t, os.Rename(r.dir+"/new", r.dir+"/f"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			content := strings.Repeat("0123456789", maxTransfer/4)
			r.putOnHost("f", content)
			writer, reader := r.openFile("f", unix.O_WRONLY), r.openFile("f", unix.O_RDONLY)
			loseName(r)
			before := r.stat(reader)

			r.save()
			if after := r.stat(reader); after != before {
				t.Fatalf("the attributes were %+v, and are %+v", before, after)
			}
			r.append(writer, "+")
			r.save()
			r.must(func() error { return r.release(writer) })
			r.wantContent(reader, content+"+")

			local := r.files[reader].node.local
			r.must(func() error { return r.release(reader) })
			if err := local.file.Close(); !errors.Is(err, os.ErrClosed) {
				t.Fatalf("the copy outlived its last use: %v", err)
			}
		})
	}
}

func TestAFileWithAnotherNameStaysOnTheHost(t *testing.T) {
	r := newRig(t)
	must(t, os.Mkdir(r.dir+"/deep", 0o755))
	linked, rotated := r.openFile("linked", unix.O_CREAT|unix.O_WRONLY), r.openFile("log", unix.O_CREAT|unix.O_WRONLY)
	must(t, os.Link(r.dir+"/linked", r.dir+"/deep/second"))
	r.unlink("linked")
	must(t, os.Rename(r.dir+"/log", r.dir+"/log.1"))
	r.save()
	r.append(linked, "one")
	r.append(rotated, "two")
	r.wantOnHost("deep/second", "one")
	r.wantOnHost("log.1", "two")

	must(t, os.Remove(r.dir+"/log.1"))
	r.save()
	r.wantContent(rotated, "two")
}

func TestAFileThatLeftTheMountIsCopiedOnlyForReading(t *testing.T) {
	r := newRig(t)
	r.putOnHost("read", "content")
	reader, writer := r.openFile("read", unix.O_RDONLY), r.openFile("written", unix.O_CREAT|unix.O_WRONLY)
	for _, name := range []string{"/read", "/written"} {
		must(t, os.Rename(r.dir+name, r.state+name))
	}
	r.save()
	r.wantContent(reader, "content")
	if err := r.tryAppend(writer, "lost"); !errors.Is(err, unix.ESTALE) {
		t.Fatalf("a write that cannot reach the host's file: got %v, want ESTALE", err)
	}
}

func TestADeletedFileCanBeOpenedThroughItsDescriptor(t *testing.T) {
	r := newRig(t)
	first := r.openFile("f", unix.O_CREAT|unix.O_WRONLY)
	r.append(first, "content")
	r.unlink("f")
	openAgain := func(flags uint32) uint64 {
		return decodeNext[openOut](r.must(func() error { return r.open(r.files[first].node, flags) })).Handle
	}
	second := openAgain(unix.O_RDONLY)
	r.wantContent(second, "content")
	openAgain(unix.O_WRONLY | unix.O_TRUNC)
	r.wantContent(second, "")
}

func TestACopyKeepsHoles(t *testing.T) {
	r := newRig(t)
	const size = 8 << 20
	sparse := r.openFile("f", unix.O_CREAT|unix.O_RDWR)
	r.must(func() error { return r.write(transferIn{Handle: sparse, Offset: size}, []byte("end")) })
	r.unlink("f")
	r.save()
	r.append(sparse, "!")
	r.wantContent(sparse, strings.Repeat("\x00", size)+"end!")
	if used := r.stat(sparse).Blocks * 512; used > size/4 {
		t.Fatalf("the copy takes %d bytes", used)
	}
}

func TestAFailedCopyIsReportedAndLosesNothing(t *testing.T) {
	r := newRig(t)
	r.options.CopyDir += "/missing"
	f := r.openFile("scratch", unix.O_CREAT|unix.O_RDWR)
	r.append(f, "content")
	r.unlink("scratch")
	ctx, release := context.WithCancel(t.Context())
	err := r.Hold(ctx)
	release()
	if err == nil || !strings.Contains(err.Error(), `"scratch" in /work`) {
		t.Fatalf("got %v, want an error that names the file", err)
	}
	r.wantContent(f, "content")
}

func TestAHeldMountTakesNoRequest(t *testing.T) {
	r := newRig(t)
	ctx, release := context.WithCancel(t.Context())
	must(t, r.Hold(ctx))
	select {
	case r.turn <- struct{}{}:
		t.Fatal("a request got its turn")
	default:
	}
	release()
	r.openFile("f", unix.O_CREAT|unix.O_WRONLY)
}

// The same steps on a deleted file and on one with a name must give the same content.
func TestACopyBehavesAsTheHostsFile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		named, deleted := r.openFile("named", unix.O_CREAT|unix.O_RDWR), r.openFile("deleted", unix.O_CREAT|unix.O_RDWR)
		r.unlink("deleted")
		both := func(change func(handle uint64) error) {
			r.must(func() error { return change(named) })
			r.must(func() error { return change(deleted) })
		}
		set := func(in setattrIn) {
			both(func(handle uint64) error {
				in.Handle = handle
				return r.setattr(r.files[handle].node, in)
			})
		}
		t.Repeat(map[string]func(*rapid.T){
			"save": func(*rapid.T) { r.save() },
			"write": func(t *rapid.T) {
				in := transferIn{
					Offset:    rapid.Int64Range(0, 99).Draw(t, "offset"),
					OpenFlags: rapid.SampledFrom([]uint32{0, unix.O_APPEND}).Draw(t, "flags"),
				}
				data := rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "data")
				both(func(handle uint64) error {
					in.Handle = handle
					return r.write(in, data)
				})
			},
			"truncate": func(t *rapid.T) {
				set(setattrIn{Valid: setSize | setByHandle, Size: rapid.Uint64Range(0, 99).Draw(t, "size")})
			},
			"chmod": func(t *rapid.T) {
				set(setattrIn{Valid: setMode, Mode: rapid.SampledFrom([]uint32{0o600, 0o755}).Draw(t, "mode")})
			},
			"touch": func(t *rapid.T) {
				set(setattrIn{Valid: setModified, Modified: 1234})
				if got := r.stat(deleted).Modified; got != 1234 {
					t.Fatalf("modified at %d", got)
				}
			},
			"": func(t *rapid.T) {
				content, err := os.ReadFile(r.dir + "/named")
				must(t, err)
				r.wantContent(deleted, string(content))
				want, got := r.stat(named), r.stat(deleted)
				if got.Size != want.Size || got.Mode != want.Mode {
					t.Fatalf("got %+v, want %+v", got, want)
				}
			},
		})
	})
}

func TestAnOpenFileKeepsItsAccessWhateverItsMode(t *testing.T) {
	r := newRig(t)
	pack := r.openFile("pack", unix.O_CREAT|unix.O_WRONLY)
	must(t, os.Chmod(r.dir+"/pack", 0o444))
	r.save()
	r.append(pack, "content")
	r.wantOnHost("pack", "content")
	if mode := r.stat(pack).Mode & 0o777; mode != 0o444 {
		t.Fatalf("the mode is now %o", mode)
	}
}

// A restored file has no handle yet, and nothing has used it since.
func TestARestoredFileOutlivesItsName(t *testing.T) {
	for name, loseName := range map[string]func(*rig){
		"the guest unlinks it": func(r *rig) { r.unlink("f") },
		"the guest renames over it": func(r *rig) {
			r.openFile("new", unix.O_CREAT|unix.O_WRONLY)
			r.must(func() error { return r.rename(r.root(), r.root(), "new", "f") })
		},
		"the host unlinks it": func(r *rig) {
			r.reopenAllFiles()
			must(r.t, os.Remove(r.dir+"/f"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.putOnHost("f", "content")
			writer, reader := r.openFile("f", unix.O_WRONLY), r.openFile("f", unix.O_RDONLY)
			r.save()
			loseName(r)
			r.append(writer, "+")
			r.wantContent(reader, "content+")
			r.save()
			r.wantContent(reader, "content+")
		})
	}
}
