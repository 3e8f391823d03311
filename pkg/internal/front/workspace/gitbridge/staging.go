package gitbridge

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
)

// staging writes the files of a Git folder. After a failure err is set, and nothing more is written.
type staging struct {
	dir string
	err error
}

func (s *staging) makeFolder(name string) {
	if s.err == nil {
		s.err = os.MkdirAll(filepath.Join(s.dir, name), 0o755)
	}
}

// write makes a file, unless it would be empty.
func (s *staging) write(name string, content []byte) {
	if len(content) == 0 {
		return
	}
	s.makeFolder(filepath.Dir(name))
	if s.err == nil {
		s.err = os.WriteFile(filepath.Join(s.dir, name), content, 0o644)
	}
}

func (s *staging) writeIDs(name string, ids []gitobject.ID) {
	var content []byte
	for _, id := range ids {
		content = append(content, id.String()+"\n"...)
	}
	s.write(name, content)
}

func (s *staging) writeRefs(refs []gitrepo.Ref) {
	s.makeFolder("refs/heads")
	s.makeFolder("refs/tags")
	s.makeFolder("hooks")
	s.makeFolder("info")
	s.write("packed-refs", gitrepo.EncodePackedRefs(refs))
	names := map[string]bool{}
	for _, ref := range refs {
		names[ref.Name] = true
	}
	for _, ref := range refs {
		if ref.Target != "" && names[ref.Target] {
			s.write(ref.Name, ref.Encode())
		}
	}
}

func (s *staging) writeIndex(format gitobject.Format, entries []gitrepo.IndexEntry) {
	if s.err != nil {
		return
	}
	file, err := os.Create(filepath.Join(s.dir, "index"))
	if err != nil {
		s.err = err
		return
	}
	s.err = errors.Join(gitrepo.WriteIndex(file, format, entries), file.Close())
}

// writePack returns the name of a pack of the objects, or nothing if there are none. Git
// accepts the lack of whatever the objects of a partial pack name.
func (s *staging) writePack(
	ctx context.Context, format gitobject.Format, objects *gitstore.Set, isPartial bool,
) (string, error) {
	const folder = gitrepo.PackFolder
	s.makeFolder(folder)
	s.makeFolder("objects/info")
	if s.err != nil || objects.Len() == 0 {
		return "", s.err
	}
	name, err := gitstore.WritePack(ctx, filepath.Join(s.dir, folder), format, objects.Len(), objects.AddTo)
	if err != nil {
		return "", err
	}
	s.write(filepath.Join(folder, name+".keep"), []byte("from the host\n"))
	if isPartial {
		s.write(filepath.Join(folder, name+".promisor"), []byte("\n"))
	}
	return name, s.err
}
