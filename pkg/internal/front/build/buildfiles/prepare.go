package buildfiles

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	bufferSize   = 256 << 10
	documentMode = unix.S_IFREG | 0o644
	downloadMode = unix.S_IFREG | 0o600
)

// Upload is what an instruction takes from the host: files of the context, downloads and
// here-documents.
type Upload struct {
	// Digest stands for their names, types, modes, links and content, and not for their times or
	// owners. The rest of the instruction, such as its destination, is not in it.
	Digest string

	step    dockerfile.Copy
	context *Context
	items   []item
}

// item is one entry of an upload. Its content is that of location or of download if either
// is set, and otherwise document.
type item struct {
	copysource.Entry
	sum contentSum
	// mayUnpack says that the item is unpacked if it is an archive.
	mayUnpack bool

	location    string
	fingerprint fingerprint
	download    *download
	document    string
}

// Prepare finds, downloads and sums up the sources of an instruction. Of one that has a From
// it takes only the here-documents.
func Prepare(ctx context.Context, files *Context, downloads Downloader, step dockerfile.Copy) (*Upload, error) {
	u := &Upload{step: step, context: files}
	if step.From.IsZero() && len(step.Paths) > 0 {
		if err := u.addPaths(ctx); err != nil {
			return nil, files.rules.explain(err)
		}
	}
	for _, link := range step.URLs {
		fetched, err := downloads.fetch(ctx, link, step.Checksum)
		if err != nil {
			_ = u.Close()
			return nil, err
		}
		u.items = append(u.items, item{
			Entry: copysource.Entry{
				Path:    fetched.name,
				Mode:    downloadMode,
				ModTime: fetched.modTime(),
				Size:    fetched.Size,
			},
			sum:       contentSum(fetched.Sum),
			mayUnpack: step.UnpackURLs,
			download:  fetched,
		})
	}
	for _, document := range step.Documents {
		u.items = append(u.items, item{
			Entry: copysource.Entry{
				Path:    path.Base(document.Name),
				Mode:    documentMode,
				ModTime: time.Now(),
				Size:    int64(len(document.Content)),
			},
			sum:      sha256.Sum256([]byte(document.Content)),
			document: document.Content,
		})
	}
	digest := sha256.New()
	for i := range u.items {
		_ = wire.WriteEntry(digest, u.items[i].Identity()) // A hash takes all that it is given.
		digest.Write(u.items[i].sum[:])
	}
	u.Digest = hex.EncodeToString(digest.Sum(nil))
	return u, nil
}

func (u *Upload) addPaths(ctx context.Context) error {
	root, err := u.context.root.Reopen()
	if err != nil {
		return err
	}
	defer root.Close()
	tree := &view{root: root, rules: u.context.rules, folders: map[string]*listing{}}
	began := time.Now()
	// unsettled has the items whose sums must not be remembered.
	unsettled := map[int]bool{}
	// No file is read before all are found, so a missing one or too many are refused at once.
	err = copysource.Walk(ctx, tree, selectionOf(u.step), func(file *copysource.File) error {
		file.UID = 0
		file.GID = 0
		if !isSettled(&file.Stat, began) {
			unsettled[len(u.items)] = true
		}
		u.items = append(u.items, item{
			Entry:       file.Entry,
			mayUnpack:   u.step.UnpackPaths && file.Role == copysource.Source,
			location:    file.Location,
			fingerprint: fingerprintOf(&file.Stat),
		})
		return nil
	})
	if err != nil {
		return err
	}
	buffer := make([]byte, bufferSize)
	for i := range u.items {
		file := &u.items[i]
		if !file.HasContent() {
			continue
		}
		var isKnown bool
		file.sum, isKnown = u.context.digests.find(file.fingerprint)
		if isKnown {
			continue
		}
		file.sum, err = sumFile(ctx, root, file, buffer)
		if err != nil {
			return err
		}
		if !unsettled[i] {
			u.context.digests.add(file.fingerprint, file.sum)
		}
	}
	return nil
}

func sumFile(ctx context.Context, root *inroot.Root, file *item, buffer []byte) (contentSum, error) {
	content, err := openInContext(root, file)
	if err != nil {
		return contentSum{}, err
	}
	defer content.Close()
	sum := sha256.New()
	size, err := io.CopyBuffer(sum, io.LimitReader(cancellable{ctx, content}, file.Size), buffer)
	if err == nil && size != file.Size {
		err = file.changed()
	}
	return contentSum(sum.Sum(nil)), err
}

// openInContext opens a regular file, which must still have its size.
func openInContext(root *inroot.Root, file *item) (*os.File, error) {
	fd, err := root.OpenFile(file.location)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		return nil, file.changed()
	}
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || inroot.Type(&stat) != unix.S_IFREG || stat.Size != file.Size {
		_ = unix.Close(fd)
		return nil, file.changed()
	}
	return os.NewFile(uintptr(fd), file.location), nil
}

// changed is the error for an item that no longer has the content that was found.
func (i *item) changed() error {
	if i.download != nil {
		return errdefs.New(api.CodeCorrupt, "the kept download of %.200q was damaged, and is removed", i.Path).
			WithHint("Build again.")
	}
	return errdefs.New(api.CodeConflict, "%.300q in the build context changed during the build", i.location[1:]).
		WithHint("Build again. If a program keeps writing to it, leave it out with %s.", ignoreFileName)
}

// cancellable is a reader that fails once its context has ended.
type cancellable struct {
	ctx    context.Context //nolint:containedctx // Read has no other way to get it.
	reader io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.reader.Read(p)
}

// Close releases the upload's downloads.
func (u *Upload) Close() error {
	var errs []error
	for i := range u.items {
		if fetched := u.items[i].download; fetched != nil {
			errs = append(errs, fetched.file.Close())
		}
	}
	u.items = nil
	return errors.Join(errs...)
}
