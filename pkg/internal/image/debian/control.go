package debian

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"pault.ag/go/debian/control"
	"pault.ag/go/debian/dependency"
	"pault.ag/go/debian/version"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
)

// paragraph is one record of a control file, such as a package in a list.
//
// The library does not bound a record's size. Give it only text that apt or a
// signature has vouched for.
type paragraph control.Paragraph

// field returns the value of a field, or "". Debian's field names ignore letter case,
// which the library's map does not.
func (p paragraph) field(name string) string {
	for _, key := range p.Order {
		if strings.EqualFold(key, name) {
			return strings.TrimSpace(p.Values[key])
		}
	}
	return ""
}

// firstParagraph returns an empty paragraph for an empty text.
func firstParagraph(text []byte) (paragraph, error) {
	records, err := control.NewParagraphReader(bytes.NewReader(text), nil)
	if err != nil {
		return paragraph{}, errUnreadableList(err)
	}
	record, err := records.Next()
	if errors.Is(err, io.EOF) {
		return paragraph{}, nil
	}
	if err != nil {
		return paragraph{}, errUnreadableList(err)
	}
	return paragraph(*record), nil
}

// findNewest finds the highest version of a package in a list. It returns the zero
// Package if there is none.
func findNewest(list io.Reader, name string) (Package, error) {
	records, err := control.NewParagraphReader(list, nil)
	if err != nil {
		return Package{}, errUnreadableList(err)
	}
	var (
		newest        Package
		newestVersion version.Version
	)
	for {
		next, err := records.Next()
		if errors.Is(err, io.EOF) {
			return newest, nil
		}
		if err != nil {
			return Package{}, errUnreadableList(err)
		}
		record := paragraph(*next)
		if record.field("Package") != name {
			continue
		}
		pkg, pkgVersion, err := parsePackage(record)
		if err != nil {
			return Package{}, err
		}
		if newest.Name == "" || version.Compare(pkgVersion, newestVersion) > 0 {
			newest = pkg
			newestVersion = pkgVersion
		}
	}
}

func parsePackage(record paragraph) (Package, version.Version, error) {
	pkg := Package{
		Name:     record.field("Package"),
		Version:  record.field("Version"),
		filename: record.field("Filename"),
		digest:   download.Digest(record.field("SHA256")),
	}
	pkg.size, _ = strconv.ParseInt(record.field("Size"), 10, 64) // Zero is refused below.
	parsed, err := version.Parse(pkg.Version)
	staysInArchive := fs.ValidPath(strings.TrimPrefix(pkg.filename, "./"))
	if err != nil || pkg.size <= 0 || !pkg.digest.Valid() || !staysInArchive {
		return Package{}, version.Version{}, errdefs.New(api.CodeCorrupt,
			"the archive lists %s without a valid version, file name, size and SHA-256", pkg.Name).
			WithHint("%s", mirrorHint)
	}
	pkg.Depends, err = firstChoices(record.field("Depends"))
	if err != nil {
		return Package{}, version.Version{}, errUnreadableList(err)
	}
	return pkg, parsed, nil
}

// firstChoices reduces the dependencies "a (= 1), b | c" to a and b.
func firstChoices(depends string) ([]string, error) {
	parsed, err := dependency.Parse(depends)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, relation := range parsed.Relations {
		if len(relation.Possibilities) > 0 {
			names = append(names, relation.Possibilities[0].Name)
		}
	}
	return names, nil
}

func errUnreadableList(cause error) error {
	return errdefs.New(api.CodeCorrupt, "cannot read the list of packages: %w", cause)
}
