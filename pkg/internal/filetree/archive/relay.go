package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// Relay checks the streams of a sender that is not trusted, and joins them into one. In what it
// writes no name leaves the tree, comes twice or lies below a link.
type Relay struct {
	out *tar.Writer
	// raw is what out writes to.
	raw *bufio.Writer
	// ordinary says that any tar program must be able to read the result.
	ordinary bool
	// limits writes nothing. It only counts what has passed.
	limits *unpacker
	report Report
}

// NewRelay returns a Relay that writes a stream for Unpack.
func NewRelay(w io.Writer) *Relay {
	raw := bufio.NewWriterSize(w, bufferSize/4)
	return &Relay{out: tar.NewWriter(raw), raw: raw, limits: newUnpacker(Target{})}
}

// NewTarRelay returns a Relay that writes an ordinary tar. Its senders must use Source.PlainTar.
func NewTarRelay(w io.Writer) *Relay {
	relay := NewRelay(w)
	relay.ordinary = true
	return relay
}

// BeginFolder makes the copy a new folder, which holds all that is added.
func (r *Relay) BeginFolder() error { return r.out.WriteHeader(newFolder(rootName)) }

// newFolder returns the header of a folder that no sender has described.
func newFolder(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755, ModTime: time.Now(), Format: tar.FormatPAX}
}

// Add passes on one stream, as the file or folder called name. Without a name it is the copy itself.
func (r *Relay) Add(stream io.Reader, name string) error {
	raw := bufio.NewReaderSize(noEOFReader{stream}, bufferSize/4)
	in := tar.NewReader(raw)
	var order walkOrder
	for {
		entry, err := in.Next()
		switch {
		case errors.Is(err, io.EOF) && order.previous != "":
			return nil
		case errors.Is(err, io.EOF), errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong):
			return malformed("it is not a tar stream")
		case err != nil:
			return err
		}
		if err := r.limits.checkLimits(entry); err != nil {
			return err
		}
		if err := order.check(entry); err != nil {
			return err
		}
		if err := r.passOn(entry, path.Join(name, entry.Name), in, raw); err != nil {
			return err
		}
	}
}

// passOn writes an entry under a new name. Its content comes from in, and its pieces from raw.
func (r *Relay) passOn(entry *tar.Header, name string, in, raw io.Reader) error {
	// Whatever else the sender's header has, such as an owner or attributes, stays behind.
	header := &tar.Header{
		Typeflag: entry.Typeflag,
		Name:     name,
		Mode:     entry.Mode & keptModeBits,
		ModTime:  entry.ModTime,
		Format:   tar.FormatPAX,
	}
	switch {
	case entry.Typeflag == tar.TypeDir:
		if r.ordinary {
			header.Name += "/"
		}
	case entry.Typeflag == tar.TypeSymlink:
		header.Linkname = entry.Linkname
	case entry.Typeflag == tar.TypeReg:
		r.limits.received += entry.Size
		header.Size = entry.Size
	case entry.Typeflag == typePieces && entry.Size == 0 && !r.ordinary:
	default:
		return malformed("%.100q is no file, folder or link", entry.Name)
	}
	r.report.count(header)
	if err := r.out.WriteHeader(header); err != nil {
		return err
	}
	if entry.Typeflag == typePieces {
		return r.passOnPieces(raw)
	}
	_, err := io.CopyN(r.out, in, header.Size)
	return err
}

// passOnPieces leaves it to the receiver to check their offsets.
func (r *Relay) passOnPieces(raw io.Reader) error {
	expected, err := readNumber(raw)
	if err != nil {
		return err
	}
	if err := writeNumbers(r.raw, expected); err != nil {
		return err
	}
	for {
		offset, length, err := readPieceHeader(raw)
		if err != nil {
			return err
		}
		if err := r.limits.checkData(length); err != nil {
			return err
		}
		if err := writeNumbers(r.raw, offset, length); err != nil {
			return err
		}
		if length == 0 {
			r.report.Bytes += min(offset, maxApparentBytes-r.report.Bytes)
			return nil
		}
		if _, err := io.CopyN(r.raw, raw, length); err != nil {
			return err
		}
		r.limits.received += length
	}
}

// Close writes the end marker, without which a receiver does not take the copy for whole.
func (r *Relay) Close() (Report, error) {
	if err := r.out.Close(); err != nil {
		return r.report, err
	}
	return r.report, r.raw.Flush()
}

// walkOrder holds a stream to the order in which Pack walks a tree.
type walkOrder struct {
	previous string
	// open has the folders from the top down to the latest one.
	open []string
}

func (o *walkOrder) check(entry *tar.Header) error {
	name := entry.Name
	if o.previous == "" {
		if name != rootName || entry.Typeflag == tar.TypeSymlink {
			return malformed("it begins with %.100q, and not with what was asked for", name)
		}
	} else {
		names := strings.Split(name, "/")
		depth := len(names)
		switch {
		case slices.ContainsFunc(names, func(name string) bool { return !validName(name) }):
			return malformed("%.100q is not a path below the target", name)
		case depth > len(o.open) || o.open[depth-1] != path.Dir(name):
			return malformed("%.100q does not follow its folder", name)
		case o.previous != rootName && pathfilter.Compare(o.previous, name) >= 0:
			return malformed("%.100q is out of order", name)
		}
		o.open = o.open[:depth]
	}
	o.previous = name
	if entry.Typeflag == tar.TypeDir {
		o.open = append(o.open, name)
	}
	return nil
}
