package gitstore

import (
	"bufio"
	"compress/zlib"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

var errBadLoose = errors.New("a loose object is damaged")

func (s *Store) addLooseFolders(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		first, err := hex.DecodeString(entry.Name())
		if err != nil || len(first) != 1 {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if !entry.IsDir() {
			if err := s.check(path); err != nil {
				return err
			}
		}
		s.looseFolders[first[0]] = append(s.looseFolders[first[0]], path)
	}
	return nil
}

// findLoose returns the file of an object, and the size of that file.
func (s *Store) findLoose(id gitobject.ID) (path string, size int64, ok bool) {
	if id.Format() != s.format {
		return "", 0, false
	}
	for _, dir := range s.looseFolders[id.Bytes()[0]] {
		path := dir + "/" + id.String()[2:]
		info, err := os.Lstat(path)
		if err == nil && (info.Mode().IsRegular() || s.check(path) == nil) {
			return path, info.Size(), true
		}
	}
	return "", 0, false
}

func (s *Store) streamLoose(id gitobject.ID, consume Consumer) error {
	path, _, ok := s.findLoose(id)
	// As in Git, the empty tree need not be stored.
	if !ok && id == s.format.IDOf(gitobject.TypeTree, nil) {
		return consume(gitobject.TypeTree, 0, strings.NewReader(""))
	}
	if !ok {
		return ErrMissing
	}
	file, _, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	s.inflater.reset(file)
	content, err := s.inflater.inflate()
	if err != nil {
		return err
	}
	const maxHeader = 32
	buffered := bufio.NewReaderSize(content, maxHeader)
	header, err := buffered.ReadSlice(0)
	if err != nil {
		return errBadLoose
	}
	name, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	kind, isType := gitobject.ParseType(name)
	size, err := strconv.ParseUint(digits, 10, 63)
	if !isType || err != nil {
		return errBadLoose
	}
	return consume(kind, int64(size), buffered)
}

// inflater keeps the buffers of a decompressor, which cost more than a small object.
type inflater struct {
	input *bufio.Reader
	zlib  io.Reader
}

func (i *inflater) reset(source io.Reader) {
	if i.input == nil {
		i.input = bufio.NewReader(source)
	}
	i.input.Reset(source)
}

// inflate returns what the compressed stream at the input's position holds.
func (i *inflater) inflate() (io.Reader, error) {
	if used, ok := i.zlib.(zlib.Resetter); ok {
		return i.zlib, used.Reset(i.input, nil)
	}
	fresh, err := zlib.NewReader(i.input)
	if err != nil {
		return nil, err
	}
	i.zlib = fresh
	return fresh, nil
}
