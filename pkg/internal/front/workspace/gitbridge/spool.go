package gitbridge

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/docker/go-units"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
)

// The limits of what a branch brings. Sizes are those of the plain content.
const (
	maxBranchCommits = 10_000
	maxBranchObjects = 250_000
	maxBranchBytes   = 4 << 30
	maxCommitSize    = 1 << 20
	// maxParsedSize bounds a tree, and a file whose content is checked.
	maxParsedSize = 8 << 20
)

// spool is a file with the objects that have come from the guest. Each has the id that was
// asked for, so the guest has shown that it knows the content.
type spool struct {
	place   Place
	store   *gitstore.Store
	file    *os.File
	size    int64
	objects map[gitobject.ID]spooled
	// order is that in which they came.
	order []gitobject.ID
}

type spooled struct {
	kind         gitobject.Type
	offset, size int64
}

func newSpool(repository *hostRepository, dir string) (*spool, error) {
	store, err := repository.openStore()
	if err != nil {
		return nil, unusableHost(repository.place, err)
	}
	file, err := hostfs.CreateUnnamed(dir)
	if err != nil {
		store.Close()
		return nil, err
	}
	return &spool{place: repository.place, store: store, file: file, objects: map[gitobject.ID]spooled{}}, nil
}

func (s *spool) close() {
	_ = s.file.Close()
	s.store.Close()
}

// fetch gets objects of one type from the guest, unless they have come already.
func (s *spool) fetch(ctx context.Context, kind gitobject.Type, ids ...gitobject.ID) error {
	var missing []gitobject.ID
	for _, id := range ids {
		object, isHere := s.objects[id]
		if !isHere {
			missing = append(missing, id)
		} else if object.kind != kind {
			return refused("%s is used both as a %s and as a %s", id, object.kind, kind)
		}
	}
	slices.SortFunc(missing, gitobject.ID.Compare)
	missing = slices.Compact(missing)
	if len(s.objects)+len(missing) > maxBranchObjects {
		return tooMuch("more than %d files and folders", maxBranchObjects)
	}

	const batchSize = 10_000
	for batch := range slices.Chunk(missing, batchSize) {
		free, err := hostfs.Free(s.place.TempDir)
		if err != nil {
			return err
		}
		// The pack that is made of the objects needs room too.
		room := s.size + (free-s.size)/3
		out := bufio.NewWriter(s.file)
		err = s.place.Agent.GitObjects(ctx, s.place.Guest, batch, func(object agentclient.GitObject) error {
			if err := s.admit(object, kind, room); err != nil {
				return err
			}
			return s.add(object, out)
		})
		if err != nil {
			return err
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// admit refuses an object by what the guest says of it, before any of it is read.
func (s *spool) admit(object agentclient.GitObject, kind gitobject.Type, room int64) error {
	switch {
	case object.Type == 0:
		return refused("they need the %s %s, which the guest lacks", kind, object.ID)
	case object.Type != kind:
		return refused("%s is a %s, and not a %s", object.ID, object.Type, kind)
	case kind == gitobject.TypeCommit && object.Size > maxCommitSize:
		return tooMuch("a message of more than %s", units.BytesSize(maxCommitSize))
	case kind == gitobject.TypeTree && object.Size > maxParsedSize:
		return tooMuch("a folder whose list of files is larger than %s", units.BytesSize(maxParsedSize))
	case object.Size > maxBranchBytes-s.size:
		return tooMuch("more than %s", units.BytesSize(maxBranchBytes))
	case object.Size > room-s.size:
		return errdefs.New(api.CodeNoSpace, "the guest's commits would fill the host's disk").
			WithHint("Free some space, and try again.")
	}
	return nil
}

func (s *spool) add(object agentclient.GitObject, out io.Writer) error {
	sum := s.store.Format().NewObjectHash(object.Type, object.Size)
	size, err := io.Copy(io.MultiWriter(out, sum), object.Content)
	if err != nil {
		return err
	}
	if size != object.Size || gitobject.NewID(sum.Sum(nil)) != object.ID {
		return refused("the %s %s does not have the content that its id stands for", object.Type, object.ID)
	}
	s.objects[object.ID] = spooled{kind: object.Type, offset: s.size, size: size}
	s.order = append(s.order, object.ID)
	s.size += size
	return nil
}

// read returns an object that has been fetched, or that the host has. The host's own wins, as
// it will afterwards, even if the guest has found another with the same SHA-1.
func (s *spool) read(id gitobject.ID, kind gitobject.Type) ([]byte, error) {
	object, isHere := s.objects[id]
	if object.size > maxParsedSize {
		return nil, tooMuch("a file that Git obeys, of more than %s", units.BytesSize(maxParsedSize))
	}
	if !isHere || s.store.Has(id) {
		return s.store.Read(id, kind)
	}
	content := make([]byte, object.size)
	_, err := s.file.ReadAt(content, object.offset)
	return content, err
}

// sizeOf returns the size of an object that has been fetched, or that the host has.
func (s *spool) sizeOf(id gitobject.ID) (found int64, err error) {
	if !s.store.Has(id) {
		return s.objects[id].size, nil
	}
	err = s.store.Stream(id, func(_ gitobject.Type, size int64, _ io.Reader) error {
		found = size
		return nil
	})
	return found, err
}

// open is read for an object of any size.
func (s *spool) open(id gitobject.ID) (io.ReadCloser, error) {
	if !s.store.Has(id) {
		object := s.objects[id]
		return io.NopCloser(io.NewSectionReader(s.file, object.offset, object.size)), nil
	}
	// The store reads one object at a time, and a patch needs two.
	file, err := hostfs.CreateUnnamed(s.place.TempDir)
	if err != nil {
		return nil, err
	}
	err = s.store.Stream(id, func(_ gitobject.Type, size int64, content io.Reader) error {
		_, err := io.CopyN(io.NewOffsetWriter(file, 0), content, size)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// writePack makes a pack in dir of the objects that the host lacks. It returns its name, or
// nothing if there are none.
func (s *spool) writePack(ctx context.Context, dir string) (string, error) {
	ids := slices.DeleteFunc(slices.Clone(s.order), s.store.Has)
	if len(ids) == 0 {
		return "", nil
	}
	return gitstore.WritePack(ctx, dir, s.store.Format(), len(ids), func(out *gitstore.Writer) error {
		for _, id := range ids {
			object := s.objects[id]
			content := io.NewSectionReader(s.file, object.offset, object.size)
			if err := out.Add(id, object.kind, object.size, content); err != nil {
				return err
			}
		}
		return nil
	})
}

const applyFilesHint = "`mirage apply` (vm_apply) without a branch brings the files alone."

func refused(format string, args ...any) error {
	return errdefs.New(api.CodeCorrupt, "the guest's commits were refused: "+format, args...).
		WithHint("Look at them with `git fsck --strict` in the guest. " + applyFilesHint)
}

func tooMuch(format string, args ...any) error {
	return errdefs.New(api.CodeLimitExceeded, "the guest's commits hold "+format, args...).
		WithHint("Bring fewer or smaller commits at a time. " + applyFilesHint)
}
