package debian

import (
	"bufio"
	"bytes"
	"io"
	"io/fs"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"pault.ag/go/debian/version"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
)

// maxParagraph is far above the largest in Debian's lists, a Release of 150 KB.
const maxParagraph = 8 << 20

// paragraph is one record of a control file: "Key: value" lines, where a line
// that starts with a space continues the value.
type paragraph []byte

// paragraphs yields a control file's records. Each is valid until the next.
func paragraphs(r io.Reader) iter.Seq2[paragraph, error] {
	return func(yield func(paragraph, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(make([]byte, 64<<10), maxParagraph)
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			if end := bytes.Index(data, []byte("\n\n")); end >= 0 {
				return end + 2, data[:end], nil
			}
			if atEOF && len(data) > 0 {
				return len(data), data, nil
			}
			return 0, nil, nil
		})
		for scanner.Scan() {
			if !yield(scanner.Bytes(), nil) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			yield(nil, errdefs.New(api.CodeCorrupt, "cannot read the list of packages: %w", err))
		}
	}
}

// field returns the value of key, or "".
func (p paragraph) field(key string) string {
	var value []byte
	for line := range bytes.Lines(p) {
		if value != nil {
			if line[0] != ' ' && line[0] != '\t' {
				break
			}
			value = append(value, line...)
		} else if name, rest, ok := bytes.Cut(line, []byte(":")); ok && bytes.EqualFold(name, []byte(key)) {
			value = append([]byte{}, rest...)
		}
	}
	return string(bytes.TrimSpace(value))
}

// newest finds the highest version of a package in a list. It returns the zero
// Package if there is none.
func newest(list io.Reader, name string) (Package, error) {
	var (
		best        Package
		bestVersion version.Version
	)
	for record, err := range paragraphs(list) {
		if err != nil {
			return Package{}, err
		}
		if record.field("Package") != name {
			continue
		}
		pkg := Package{
			Name:     name,
			Version:  record.field("Version"),
			Depends:  dependencies(record.field("Depends")),
			filename: record.field("Filename"),
			digest:   download.Digest(record.field("SHA256")),
		}
		pkg.size, _ = strconv.ParseInt(record.field("Size"), 10, 64)
		parsed, err := version.Parse(pkg.Version)
		if err != nil || pkg.size <= 0 || !pkg.digest.Valid() || !fs.ValidPath(strings.TrimPrefix(pkg.filename, "./")) {
			return Package{}, errdefs.New(api.CodeCorrupt, "the archive lists %s without a valid version, file name, size and SHA-256", name).
				WithHint("%s", mirrorHint)
		}
		if best.Name == "" || version.Compare(parsed, bestVersion) > 0 {
			best, bestVersion = pkg, parsed
		}
	}
	return best, nil
}

// dependencies reduces "a (= 1), b | c" to a and b.
func dependencies(field string) []string {
	var names []string
	for _, match := range regexp.MustCompile(`(?:^|,)\s*([a-z0-9][a-z0-9+.-]*)`).FindAllStringSubmatch(field, -1) {
		names = append(names, match[1])
	}
	return names
}
