package fuse

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// history makes random changes from both sides. Many of them fail, which is of no interest.
type history struct {
	*rig
	random *rand.Rand
	steps  []string
}

var fewNames = []string{"a", "b", "c"}

func (h *history) path() string {
	names := make([]string, pick(h.random, 1, 1, 2, 2, 3))
	for i := range names {
		names[i] = pick(h.random, fewNames...)
	}
	return strings.Join(names, "/")
}

// text has few lengths, so that content often changes while the size does not.
func (h *history) text() string { return fmt.Sprint(h.random.IntN(30)) }

// do runs one of the steps.
func (h *history) do(who, at, other string, steps map[string]func() error) {
	name := pick(h.random, slices.Sorted(maps.Keys(steps))...)
	err := steps[name]()
	h.steps = append(h.steps, fmt.Sprintf("%s: %s %s (%s): %v", who, name, at, other, err))
}

func (h *history) changeOnHost() {
	at, other, text := h.path(), h.path(), h.text()
	from, to := h.onHost(at), h.onHost(other)
	// Links lead to a folder that does not exist, so nothing is written through one.
	stamped := func(err error) error {
		if err != nil {
			return err
		}
		return h.stamp(at)
	}
	h.do("host", at, other, map[string]func() error{
		"write":   func() error { return stamped(os.WriteFile(from, []byte(text), 0o644)) },
		"mkdir":   func() error { return stamped(os.MkdirAll(from, 0o755)) },
		"symlink": func() error { return stamped(os.Symlink("missing/"+text, from)) },
		"chmod":   func() error { return os.Chmod(from, pick[os.FileMode](h.random, 0o700, 0o755)) },
		"remove":  func() error { return os.RemoveAll(from) },
		"link":    func() error { return os.Link(from, to) },
		"rename":  func() error { return unix.Rename(from, to) },
		"exchange": func() error {
			return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE)
		},
	})
}

func (h *history) changeInGuest() {
	at, other, text := h.path(), h.path(), h.text()
	onFile := func(change func(*inode) error) func() error {
		return func() error {
			i, err := h.walk(at)
			if err != nil || h.snapshot(i).attr.Mode&unix.S_IFMT != unix.S_IFREG {
				return errors.Join(err, unix.EINVAL)
			}
			return change(i)
		}
	}
	set := pick(h.random,
		setattrIn{Valid: setSize, Size: h.random.Uint64N(4)},
		setattrIn{Valid: setMode, Mode: pick[uint32](h.random, 0o600, 0o644)})
	h.do("guest", at, other, map[string]func() error{
		"create": func() error {
			_, err := h.create(at, 0o644)
			return err
		},
		"write":    onFile(func(i *inode) error { return h.write(i, transferIn{}, text) }),
		"append":   onFile(func(i *inode) error { return h.append(i, text) }),
		"setattr":  onFile(func(i *inode) error { return h.setattr(i, set) }),
		"link":     onFile(func(i *inode) error { return h.link(i, other) }),
		"mkdir":    func() error { return h.mkdir(at) },
		"symlink":  func() error { return h.symlink("missing/"+text, at) },
		"remove":   func() error { return h.remove(at) },
		"rename":   func() error { return h.rename(at, other, 0) },
		"exchange": func() error { return h.rename(at, other, unix.RENAME_EXCHANGE) },
	})
}

// useCache fills or empties a part of the kernel's cache.
func (h *history) useCache() {
	at := pick(h.random, h.path(), path.Dir("/" + h.path())[1:])
	i, err := h.walk(at)
	if err != nil {
		h.steps = append(h.steps, fmt.Sprintf("guest: look up %s: %v", at, err))
		return
	}
	action := pick(h.random, "read", "enter", "forget")
	switch {
	case action == "forget":
		h.forget(i)
	case !h.isFolder(i):
		_, err = h.read(i)
	case action == "read":
		_, err = h.list(i)
	default:
		h.keep(i)
		h.cwd = i
	}
	h.steps = append(h.steps, fmt.Sprintf("guest: %s %s: %v", action, at, err))
}

// changeOnBothSides has the host's changes fall between the guest's requests and their replies.
func (h *history) changeOnBothSides() {
	host := &history{rig: h.rig, random: rand.New(rand.NewPCG(h.random.Uint64(), 0))}
	var changing sync.WaitGroup
	changing.Go(func() {
		for range 8 {
			host.changeOnHost()
			runtime.Gosched()
		}
	})
	for range 4 {
		h.changeInGuest()
	}
	changing.Wait()
	h.steps = append(h.steps, "meanwhile: "+strings.Join(host.steps, "; "))
}

func (h *history) step() {
	switch n := h.random.IntN(100); {
	case n < 5:
		h.changeOnBothSides()
	case n < 30:
		h.changeOnHost()
	case n < 65:
		h.changeInGuest()
	case n < 90:
		h.useCache()
	case n < 91:
		h.steps = append(h.steps, "the stream will break")
		h.breakAfter(h.random.IntN(3), h.random.IntN(2) == 0)
	case n < 92:
		h.steps = append(h.steps, "detach")
		h.whileDetached(func() {
			for range 5 {
				h.changeOnHost()
			}
		})
		h.steps = append(h.steps, "attach")
	default:
		h.steps = append(h.steps, "compare")
		h.refresh()
		h.cwd = h.root
		if err := h.compare(""); err != nil {
			h.t.Fatalf("%v, after:\n%s", err, strings.Join(h.steps[max(len(h.steps)-60, 0):], "\n"))
		}
	}
}

// compare returns a difference between the host and what the guest sees at or under a path.
func (r *rig) compare(at string) error {
	var want unix.Stat_t
	i, err := r.walk(at)
	if hostErr := unix.Lstat(r.onHost(at), &want); hostErr != nil || err != nil {
		if errors.Is(err, hostErr) {
			return nil
		}
		return fmt.Errorf("%q gives %w in the guest, and %w on the host", at, err, hostErr)
	}
	got, err := r.stat(i)
	modified := unix.Timespec{Sec: got.Modified, Nsec: int64(got.ModifiedNsec)}
	if err != nil || got.Inode != want.Ino || got.Mode != want.Mode || int64(got.Size) != want.Size ||
		int(got.Links) != int(want.Nlink) || modified != want.Mtim {
		return fmt.Errorf("%q is %+v (%w) in the guest, and %+v on the host", at, got, err, want)
	}
	if !r.isFolder(i) {
		onHost, err := os.Readlink(r.onHost(at))
		if err != nil {
			content, _ := os.ReadFile(r.onHost(at))
			onHost = string(content)
		}
		if content, err := r.read(i); err != nil || content != onHost {
			return fmt.Errorf("%q has %q (%w) in the guest, and %q on the host", at, content, err, onHost)
		}
		return nil
	}
	for _, name := range fewNames {
		if err := r.compare(path.Join(at, name)); err != nil {
			return err
		}
	}
	if names, err := r.list(i); err != nil || !slices.Equal(names, r.namesOnHost(at)) {
		return fmt.Errorf("%q has %q (%w) in the guest, and %q on the host",
			at, names, err, r.namesOnHost(at))
	}
	return nil
}

func TestAfterARefreshTheCacheEqualsTheHost(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0))}
			for range 400 {
				h.step()
			}
		})
	}
}

func TestWhatHasNotChangedStaysCachedAcrossASave(t *testing.T) {
	r := newRig(t)
	r.putOnHost("a/b", "content")
	must(t, os.Symlink("a", r.onHost("c")))
	// The first pass learns that the folders are complete.
	for range 2 {
		r.refresh()
		must(t, r.compare(""))
	}
	r.save()
	before := r.requests
	must(t, r.compare(""))
	if r.requests != before {
		t.Fatalf("the kernel made %d requests", r.requests-before)
	}
}

func TestAFolderThatCannotBeListedAgainIsNotTrusted(t *testing.T) {
	r := newRig(t)
	r.putOnHost("a/file", "old")
	r.wantNames(r.find("a"), "file")
	r.wantContent(r.find("a/file"), "old")
	r.saveAnd(func() {
		r.putOnHost("a/file", "new")
		must(t, os.Chmod(r.onHost("a"), 0o300))
	})
	must(t, os.Chmod(r.onHost("a"), 0o700))
	r.refresh()
	r.wantContent(r.find("a/file"), "new")
}

func TestTheGuestsChangeDoesNotHideOneFromBeforeARestore(t *testing.T) {
	r := newRig(t)
	f := r.openNew("f", "old", readWrite)
	r.wantContent(f, "old")
	var result chan error
	r.whileDetached(func() {
		r.putOnHost("f", "new")
		in := setattrIn{Valid: setModified, Modified: 1234}
		_, result = r.start(opSetattr, f, encode(in), func(reply arguments) {
			f.attr = decodeNext[attrOut](&reply).Attr
		})
		r.settle()
	})
	must(t, <-result)
	r.refresh()
	r.wantContent(f, "new")
}
