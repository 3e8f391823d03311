package workspace

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitignore"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// A list is stored as one line of JSON, and then a stream of package manifest. Its packs are in
// the same folder. A merge base is a list, and so are stored changes, with two entries for each.
const listFormat = 1

type listHeader struct {
	Format int      `json:"format"`
	Count  int      `json:"count"`
	Packs  []string `json:"packs,omitempty"`
	// Outside and Git belong to a merge base. They are the ignore rules from outside the host's
	// folder, and gitbridge's fingerprint, as they were when the guest last got its files.
	Outside []gitignore.Outside `json:"outside,omitempty"`
	Git     string              `json:"git,omitempty"`
}

type list struct {
	listHeader
	files []file
	// frozen are the packs that the list is stored with, the oldest first.
	frozen []*pack
}

func (s *packSet) readList(path string) (list, error) {
	stored, err := os.Open(path)
	if err != nil {
		return list{}, err
	}
	defer stored.Close()
	reader := bufio.NewReader(stored)
	var l list
	line, err := reader.ReadBytes('\n')
	if err != nil || json.Unmarshal(line, &l.listHeader) != nil || l.Count < 0 || l.Count > 2*manifest.MaxFiles {
		return list{}, errDamaged(path)
	}
	if l.Format != listFormat {
		const format = "%s has format %d, which is newer than this Mirage"
		return list{}, errdefs.New(api.CodeUnsupported, format, path, l.Format).WithHint("Upgrade Mirage.")
	}
	for _, name := range l.Packs {
		p, err := s.open(filepath.Join(filepath.Dir(path), name))
		if err != nil {
			return list{}, err
		}
		l.frozen = append(l.frozen, p)
	}

	if l.Count >= manyFiles {
		collectSooner()
	}
	l.files = make([]file, 0, l.Count)
	decoder := manifest.NewDecoder(reader)
	for {
		entry, err := decoder.Next()
		if errors.Is(err, io.EOF) && len(l.files) == l.Count {
			return l, nil
		}
		if err != nil || (entry.Size > 0 && int(entry.Pack) >= len(l.frozen)) {
			return list{}, errDamaged(path)
		}
		f := file{Entry: entry}
		if entry.Size > 0 {
			f.pack = l.frozen[entry.Pack]
		}
		l.files = append(l.files, f)
	}
}

func errDamaged(path string) error {
	return errdefs.New(api.CodeCorrupt, "%s is damaged", path).
		WithHint("Copy the guest's files out with `mirage cp` (file_copy), and make a new workspace.")
}

// writeList stores a list, and updates it to what is stored. The content that is in none of
// its frozen packs goes to a new one beside it. A pack that it no longer needs is dropped.
func (s *packSet) writeList(path string, l *list) error {
	// A journal that could not be read back could not be rolled back either.
	var tally manifest.Tally
	for _, f := range l.files {
		if err := tally.Add(f.Path); err != nil {
			return err
		}
	}
	if err := s.repack(filepath.Dir(path), l); err != nil {
		return err
	}
	l.Format = listFormat
	l.Count = len(l.files)
	l.Packs = nil
	for _, p := range l.frozen {
		if err := p.flush(); err != nil {
			return err
		}
		l.Packs = append(l.Packs, p.name())
	}

	stored, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(l.encode(stored), stored.Close())
}

func (l *list) encode(w io.Writer) error {
	if err := json.NewEncoder(w).Encode(l.listHeader); err != nil {
		return err
	}
	encoder := manifest.NewEncoder(w)
	for _, f := range l.files {
		f.Pack = uint32(max(0, slices.Index(l.frozen, f.pack)))
		if err := encoder.Put(f.Entry); err != nil {
			return err
		}
	}
	return encoder.Close()
}

func (s *packSet) repack(dir string, l *list) (err error) {
	var added *pack
	used := map[*pack]bool{}
	for i, f := range l.files {
		if f.Size == 0 {
			continue
		}
		if slices.Contains(l.frozen, f.pack) {
			used[f.pack] = true
			continue
		}
		if added == nil {
			added, err = s.create(dir)
			if err != nil {
				return err
			}
		}
		content, err := f.open()
		if err != nil {
			return err
		}
		l.files[i], err = added.add(f.Entry, content)
		if err != nil {
			return err
		}
	}
	l.frozen = slices.DeleteFunc(slices.Clone(l.frozen), func(p *pack) bool { return !used[p] })
	if added != nil {
		l.frozen = append(l.frozen, added)
	}
	return nil
}

// syncFiles makes the files in a folder durable.
func syncFiles(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := hostfs.Sync(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return hostfs.Sync(dir)
}
