package workspace

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// pack is a file with the contents of many, one after another. A list says where each is.
type pack struct {
	file *os.File
	// writer is nil for a pack that is stored, and so frozen.
	writer *bufio.Writer
	size   int64
	// checked is the size up to which the disk is known to have room.
	checked int64
	buffer  []byte
}

func (p *pack) name() string { return filepath.Base(p.file.Name()) }

// packSet is the packs that a call has open.
type packSet []*pack

func (s *packSet) close() {
	for _, p := range *s {
		_ = p.file.Close()
	}
}

func (s *packSet) create(dir string) (*pack, error) {
	file, err := os.OpenFile(filepath.Join(dir, vm.NewID()+".pack"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	p := &pack{file: file, writer: bufio.NewWriterSize(file, 256<<10), buffer: make([]byte, 64<<10)}
	*s = append(*s, p)
	return p, nil
}

func (s *packSet) open(path string) (*pack, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	p := &pack{file: file}
	*s = append(*s, p)
	return p, nil
}

// add stores the content of an entry, and gives the entry the hash and the size of what it read.
func (p *pack) add(entry manifest.Entry, content io.Reader) (file, error) {
	if !entry.Kind.HasContent() {
		return file{Entry: entry}, nil
	}
	if err := p.checkRoom(entry.Size); err != nil {
		return file{}, err
	}
	var err error
	entry.Offset = p.size
	entry.Version, err = manifest.VersionOf(entry.Kind, io.TeeReader(content, p.writer), p.buffer)
	p.size += entry.Size
	return file{Entry: entry, pack: p}, err
}

func (p *pack) checkRoom(size int64) error {
	const ahead = 4 << 20
	if p.size+size <= p.checked {
		return nil
	}
	p.checked = p.size + size + ahead
	fits, err := hostfs.HasRoom(int(p.file.Fd()), size)
	if err == nil && !fits {
		return errdefs.New(api.CodeNoSpace, "the workspace's files would fill the disk of Mirage's home")
	}
	return err
}

func (p *pack) flush() error {
	if p.writer == nil {
		return nil
	}
	return p.writer.Flush()
}

// file is an entry whose content is at hand. The pack is nil if it has none.
type file struct {
	manifest.Entry
	pack *pack
}

func absent(path string) file { return file{Entry: manifest.Entry{Path: path}} }

// at returns the same content under another path.
func (f file) at(path string) file {
	f.Path = path
	return f
}

// open returns a reader that fails, in place of its last bytes, if the content is damaged.
func (f file) open() (io.Reader, error) {
	if f.Size == 0 {
		return strings.NewReader(""), nil
	}
	if err := f.pack.flush(); err != nil {
		return nil, err
	}
	return &verifier{file: f, content: io.NewSectionReader(f.pack.file, f.Offset, f.Size), sum: sha256.New()}, nil
}

func (f file) bytes() ([]byte, error) {
	content, err := f.open()
	if err != nil {
		return nil, err
	}
	data := make([]byte, f.Size)
	_, err = io.ReadFull(content, data)
	return data, err
}

type verifier struct {
	file    file
	content io.Reader
	sum     hash.Hash
	read    int64
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.content.Read(p)
	v.sum.Write(p[:n])
	v.read += int64(n)
	isLast := v.read == v.file.Size || errors.Is(err, io.EOF)
	if isLast && manifest.Hash(v.sum.Sum(nil)) != v.file.Hash {
		return 0, errdefs.New(api.CodeCorrupt, "the stored content of %.300q is damaged", v.file.Path).
			WithHint("Copy the guest's files out with `mirage cp` (file_copy), and make a new workspace.")
	}
	return n, err
}

// put writes the file to a stream, with its content.
func (f file) put(encoder *manifest.Encoder) error {
	content, err := f.open()
	if err != nil {
		return err
	}
	// The guest has no use for the rest, which tells of the host.
	entry := manifest.Entry{Path: f.Path, Version: f.Version, Perm: f.Perm}
	entry.Stamp.Modified = f.Stamp.Modified
	return encoder.PutWithContent(entry, content)
}
