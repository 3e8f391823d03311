package archive

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const (
	defaultMaxBytes = 1 << 40
	// maxApparentBytes bounds the sizes of all files with their holes.
	maxApparentBytes  = 1 << 50
	defaultMaxEntries = 5_000_000
	maxPathLength     = 4096
)

// Unpack writes the stream r to target, and returns the path at which the copy
// landed. Whatever r holds, nothing is written elsewhere.
//
// A new file or folder gets its name only once it is whole, so a failure leaves
// no part of one. Existing files are replaced one by one, and keep their owner, ACL
// and extended attributes. Existing folders keep those and their mode.
func Unpack(r io.Reader, target Target) (string, Report, error) {
	u := newUnpacker(target)
	defer u.abandon()
	err := u.read(r, func(*tar.Header) {})
	return u.landing, u.report, err
}

// noEOFReader turns the end of a stream into an error. archive/tar would take a
// stream that broke between two entries for a whole one.
type noEOFReader struct{ io.Reader }

func (r noEOFReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		return n, errdefs.New(api.CodeCorrupt, "the copy broke off before its end").
			WithHint("Copy again.")
	}
	return n, err
}

type unpacker struct {
	target Target
	fence  fence
	// fill writes the content of the current entry, and returns its size.
	fill func(fd int) (int64, error)

	landing string
	// exits is set when an untrusted copy is merged into a folder.
	exits *exitFinder
	// open has the folders from the target's parent down to the one being filled. Each entry
	// is made by its name in one of these, so no path is resolved, and no link can redirect it.
	open []*folder
	// pruned is the path, with a final slash, of a folder that is being skipped.
	pruned  string
	entries int
	// unchecked counts the bytes written since the free space was looked at.
	unchecked int64
	// received counts the bytes of data, without holes.
	received int64
	// overwritten holds the files with several names that have got their content.
	overwritten map[inode]bool
	report      Report
}

func newUnpacker(target Target) *unpacker {
	return &unpacker{target: target, fence: newFence(target.OffLimits), overwritten: map[inode]bool{}}
}

// read adds each entry of a stream, after adjust has seen it.
func (u *unpacker) read(r io.Reader, adjust func(*tar.Header)) error {
	// As in Pack, it is small enough for most of a large file to pass uncopied.
	raw := bufio.NewReaderSize(noEOFReader{r}, bufferSize/4)
	in := tar.NewReader(raw)
	buffer := make([]byte, bufferSize)
	for {
		entry, err := in.Next()
		switch {
		case errors.Is(err, io.EOF) && len(u.open) > 0:
			return u.finishFolders(0)
		case errors.Is(err, io.EOF), errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong):
			return malformed("it is not a tar stream")
		case err != nil:
			return err
		}
		adjust(entry)
		if entry.Typeflag == typePieces {
			err = u.addInPieces(entry, raw, buffer)
		} else {
			u.fill = func(fd int) (int64, error) { return io.CopyBuffer(descriptor(fd), in, buffer) }
			err = u.addNext(entry)
			u.received += entry.Size
		}
		if err != nil {
			return err
		}
	}
}

// addInPieces adds a file whose content follows its header in raw.
func (u *unpacker) addInPieces(entry *tar.Header, raw io.Reader, buffer []byte) error {
	if entry.Size != 0 {
		return malformed("%.100q has both pieces and content", entry.Name)
	}
	expected, err := readNumber(raw)
	if err != nil {
		return err
	}
	entry.Typeflag = tar.TypeReg
	entry.Size = expected
	filled := false
	u.fill = func(fd int) (int64, error) {
		filled = true
		return u.writePieces(fd, raw, buffer)
	}
	if err := u.addNext(entry); err != nil {
		return err
	}
	if !filled {
		return u.skipPieces(raw)
	}
	return nil
}

func (u *unpacker) addNext(entry *tar.Header) error {
	if err := u.checkLimits(entry); err != nil {
		return err
	}
	if len(u.open) == 0 {
		return u.addRoot(entry)
	}
	return u.addBelow(entry)
}

func malformed(format string, args ...any) error {
	return errdefs.New(api.CodeCorrupt, "the copy was refused: "+format, args...).
		WithHint("Mirage's agent does not send this. Distrust the guest, and use a fresh VM.")
}

// checkLimits counts an entry, and refuses one that the copy has no room for.
func (u *unpacker) checkLimits(entry *tar.Header) error {
	maxEntries := cmp.Or(u.target.MaxEntries, defaultMaxEntries)
	u.entries++
	if u.entries > maxEntries {
		return errdefs.New(api.CodeLimitExceeded, "the copy has more than %d entries", maxEntries).
			WithHint("Copy it in parts.")
	}
	if err := u.checkData(entry.Size); err != nil {
		return err
	}
	if len(entry.Name) > maxPathLength || len(entry.Linkname) > maxPathLength {
		return errdefs.New(api.CodeLimitExceeded,
			"the path %.100q… is longer than %d bytes", entry.Name, maxPathLength)
	}
	// A sparse entry would turn a few bytes of stream into any amount of disk.
	if isGNUSparse(entry) {
		return malformed("%.100q is a sparse entry", entry.Name)
	}
	return nil
}

func isGNUSparse(entry *tar.Header) bool {
	for key := range entry.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return entry.Typeflag == tar.TypeGNUSparse
}

// checkData refuses bytes that would take the copy past its limit.
func (u *unpacker) checkData(size int64) error {
	if limit := cmp.Or(u.target.MaxBytes, defaultMaxBytes); size > limit-u.received {
		return tooLarge(limit)
	}
	return nil
}

func tooLarge(limit int64) error {
	return errdefs.New(api.CodeLimitExceeded, "the copy is larger than %d bytes", limit).
		WithHint("Copy it in parts.")
}

func (u *unpacker) addRoot(entry *tar.Header) error {
	isFileOrFolder := entry.Typeflag == tar.TypeDir || entry.Typeflag == tar.TypeReg
	if entry.Name != rootName || !isFileOrFolder {
		return malformed("it begins with %.100q, and not with what was asked for", entry.Name)
	}
	parent, name, err := u.target.place(entry.Typeflag == tar.TypeDir)
	if err != nil {
		return err
	}
	if err := u.target.Owner.MkdirAll(parent); err != nil {
		return err
	}
	dir, err := openParent(parent)
	if err != nil {
		return err
	}
	u.open = []*folder{dir}
	u.landing = filepath.Join(parent, name)
	if err := u.add(dir, name, entry); err != nil {
		return err
	}
	if u.pruned != "" {
		return errdefs.New(api.CodeDenied, "%s is %s", u.landing, skipFenced).
			WithHint("Copy to another path.")
	}
	isMerge := len(u.open) > 1 && !u.open[1].fresh
	if !isMerge || u.target.Trusted {
		return nil
	}
	u.exits, err = newExitFinder(u.landing)
	return err
}

func (u *unpacker) addBelow(entry *tar.Header) error {
	names := strings.Split(entry.Name, "/")
	for _, name := range names {
		if !validName(name) {
			return malformed("%.100q is not a path below the target", entry.Name)
		}
	}
	depth := len(names)
	switch {
	case depth > pathfilter.MaxDepth:
		return errdefs.New(api.CodeLimitExceeded,
			"folders are nested more than %d deep at %.100q", pathfilter.MaxDepth, entry.Name)
	case u.pruned != "" && strings.HasPrefix(entry.Name, u.pruned):
		return nil
	case depth >= len(u.open) || u.open[depth].entry.Name != path.Dir(entry.Name):
		return malformed("%.100q does not follow its folder", entry.Name)
	}
	if err := u.finishFolders(depth + 1); err != nil {
		return err
	}
	return u.add(u.open[depth], names[depth-1], entry)
}

func (u *unpacker) add(dir *folder, name string, entry *tar.Header) error {
	if err := u.checkSpace(dir, entry.Size); err != nil {
		return err
	}
	var err error
	switch entry.Typeflag {
	case tar.TypeDir:
		err = u.addFolder(dir, name, entry)
	case tar.TypeReg:
		err = u.addFile(dir, name, entry)
	case tar.TypeSymlink:
		if u.allowsLink(entry.Name, entry.Linkname) {
			err = u.addLink(dir, name, entry)
		} else {
			u.report.Skip(entry.Name, skipOutward)
		}
	case tar.TypeLink:
		u.report.Skip(entry.Name, skipHardLink)
	default:
		u.report.Skip(entry.Name, skipSpecial)
	}
	if errors.Is(err, unix.EEXIST) {
		u.prune(entry, skipCollision)
		return nil
	}
	return u.explain(entry, err)
}

// prune skips an entry and all that is below it.
func (u *unpacker) prune(entry *tar.Header, reason string) {
	u.pruned = entry.Name + "/"
	u.report.Skip(entry.Name, reason)
}

// explain names the entry in the error of a system call.
func (u *unpacker) explain(entry *tar.Header, err error) error {
	//nolint:errorlint // Errors of the stream come wrapped, and stay as they are.
	errno, ok := err.(unix.Errno)
	if !ok {
		return err
	}
	at := filepath.Join(u.landing, entry.Name)
	if errno == unix.EISDIR || errno == unix.ENOTDIR || errno == unix.ELOOP {
		return errdefs.New(api.CodeAlreadyExists,
			"%.300q exists, and only one of it and its replacement is a folder", at).
			WithHint("Copy to another path, or delete it first.")
	}
	return errdefs.New(errdefs.From(errno).Code, "cannot write %.300q: %w", at, errno)
}

func (u *unpacker) allowsLink(name, target string) bool {
	if u.target.Trusted || u.target.KeepsAllLinks {
		return true
	}
	if !staysInside(name, target) {
		return false
	}
	return u.exits == nil || !u.exits.leadsOut(name, target)
}

// checkSpace stops an untrusted sender short of filling the disk.
func (u *unpacker) checkSpace(dir *folder, size int64) error {
	const (
		entryCost  = 4 << 10
		checkEvery = 4 << 20
	)
	u.unchecked += size + entryCost
	if u.target.Trusted || u.unchecked < checkEvery {
		return nil
	}
	u.unchecked = 0
	fits, err := hostfs.HasRoom(dir.fd, size)
	if err == nil && !fits {
		return errdefs.New(api.CodeNoSpace, "the copy would fill the disk of %s", u.landing)
	}
	return err
}

// finishFolders finishes open folders, the deepest first, until keep are left.
func (u *unpacker) finishFolders(keep int) error {
	for len(u.open) > keep {
		dir := u.open[len(u.open)-1]
		if err := dir.finish(); err != nil {
			return u.explain(dir.entry, err)
		}
		dir.close()
		u.open = u.open[:len(u.open)-1]
	}
	return nil
}

// abandon removes what a failure has left unfinished.
func (u *unpacker) abandon() {
	for _, dir := range slices.Backward(u.open) {
		dir.discard()
		dir.close()
	}
}
