package images

import (
	"archive/tar"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"
)

// netRaw is the file capability cap_net_raw=ep.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// stack draws layers that any unpacker must accept. To that end it remembers
// entries that surely exist; it does not work out what a whiteout spares.
type stack struct {
	t    *rapid.T
	root string
	// privileged says that the host can unpack owners, devices and capabilities.
	privileged bool
	known      map[string]entry
	implied    int
}

// stacks generates layers whose entries all lie in the folder root.
func stacks(root string, layers int, privileged bool) *rapid.Generator[[][]entry] {
	return rapid.Custom(func(t *rapid.T) [][]entry {
		s := stack{t: t, root: root, privileged: privileged, known: map[string]entry{root: folder(root)}}
		drawn := make([][]entry, layers)
		for i := range drawn {
			for range rapid.IntRange(4, 14).Draw(t, "entries") {
				drawn[i] = append(drawn[i], s.next())
			}
		}
		return drawn
	})
}

func pick[T any](s *stack, choices ...T) T { return rapid.SampledFrom(choices).Draw(s.t, "choice") }

func (s *stack) where(match func(string, entry) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.known)), func(name string) bool {
		return !match(name, s.known[name])
	})
}

func (s *stack) forgetBelow(dir string) {
	maps.DeleteFunc(s.known, func(name string, _ entry) bool { return strings.HasPrefix(name, dir+"/") })
}

func (s *stack) next() entry {
	folders := s.where(func(_ string, e entry) bool { return e.Typeflag == tar.TypeDir })
	dir := pick(s, folders...)
	// The folder may be reached through a link, and may get a child that no entry makes.
	spelled := pick(s, append(s.where(func(_ string, e entry) bool { return e.Linkname == "/"+dir }), dir)...)
	if pick(s, false, false, false, true) {
		s.implied++
		child := fmt.Sprint("/implied", s.implied)
		dir, spelled = dir+child, spelled+child
	}
	base := pick(s, "a", "b", "c", "é e", strings.Repeat("n", 200))
	name := path.Join(dir, base)
	spelled = pick(s, "", "./", "/") + spelled + "/"

	kind := pick(s, "folder", "file", "whiteout", "folder", "hard link", "link", "opaque", "file", "special")
	switch kind {
	case "opaque":
		s.forgetBelow(dir)
		return file(spelled+".wh..wh..opq", "")
	case "folder":
	default:
		s.forgetBelow(name)
		delete(s.known, name)
	}
	e := s.attributes(kind)
	files := s.where(func(_ string, e entry) bool { return e.Typeflag == tar.TypeReg })
	switch {
	case kind == "whiteout":
		return file(spelled+".wh."+base, "")
	case kind == "folder":
		e.Typeflag, e.Mode = tar.TypeDir, pick[int64](s, 0o755, 0o700, 0o1777)
	case kind == "hard link" && len(files) > 0:
		e.Typeflag, e.Linkname = tar.TypeLink, pick(s, files...)
	case kind == "link":
		e.Typeflag, e.Linkname = tar.TypeSymlink, pick(s, "/"+pick(s, folders...), "../a", strings.Repeat("far/", 40))
	case kind == "special" && s.privileged:
		e.Typeflag = pick[byte](s, tar.TypeChar, tar.TypeBlock)
		e.Devmajor = pick[int64](s, 1, 300)
		e.Devminor = pick[int64](s, 3, 70000)
	case kind == "special":
		e.Typeflag = tar.TypeFifo
	default:
		e.Typeflag = tar.TypeReg
		e.content = strings.Repeat(pick(s, "\x00", "x", name), pick(s, 0, 1, 4096, 200_000)/len(name))
	}
	e.Name = spelled + base
	s.known[name] = e
	return e
}

func (s *stack) attributes(kind string) entry {
	e := entry{Header: tar.Header{
		Format: tar.FormatPAX, Mode: pick[int64](s, 0o644, 0o755, 0o4755, 0o2711),
		ModTime: time.Unix(pick[int64](s, 1, 1_700_000_000, 2_000_000_000), pick[int64](s, 0, 123_456_789)),
	}}
	if s.privileged {
		e.Uid, e.Gid = pick(s, 0, 1000, 100_000), pick(s, 0, 50)
	}
	if kind == "file" || kind == "folder" {
		e.PAXRecords = pick(s, nil, map[string]string{"SCHILY.xattr.user.note": strings.Repeat("v", pick(s, 1, 1000))})
	}
	if kind == "file" && s.privileged && pick(s, false, false, true) {
		e.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": netRaw}
	}
	return e
}
