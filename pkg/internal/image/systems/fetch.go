package systems

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"pault.ag/go/debian/version"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const maxList = 4 << 20

// File is a verified download in the cache.
type File struct {
	Path string
	// Notice is set when the file may not be the publisher's newest.
	Notice string
}

// Fetch downloads the newest file of the source, unless the cache has it. When
// the publisher cannot be reached, it falls back on the last one downloaded.
func (s Source) Fetch(ctx context.Context, cacheRoot string) (File, error) {
	if s.Sums == "" {
		path, err := download.File(ctx, cacheRoot, download.Request{URL: s.URL, Digest: s.Digest})
		return File{Path: path}, err
	}
	list, err := download.Bytes(ctx, s.Sums, maxList)
	if errdefs.Is(err, api.CodeUnavailable) {
		if path, ok := s.Cached(cacheRoot); ok {
			return File{path, fmt.Sprintf("Used an earlier download, which may not be the newest: %v.", err)}, nil
		}
	}
	if err != nil {
		return File{}, err
	}
	request, err := s.resolve(string(list))
	if err != nil {
		return File{}, err
	}
	path, err := download.File(ctx, cacheRoot, request)
	if err != nil {
		return File{}, err
	}
	// A cache that we cannot write costs only the fallback.
	folder, name := s.savedList(cacheRoot)
	_ = folder.Fill(ctx, func() bool { return false }, func() error { return folder.PutBytes(name, list) })
	return File{Path: path}, nil
}

// Measure returns the size of the file that Fetch would download.
func (s Source) Measure(ctx context.Context, cacheRoot string) (download.Size, error) {
	if s.Sums == "" {
		return download.Measure(ctx, cacheRoot, download.Request{URL: s.URL, Digest: s.Digest})
	}
	list, err := download.Bytes(ctx, s.Sums, maxList)
	if err != nil {
		return download.Size{}, err
	}
	request, err := s.resolve(string(list))
	if err != nil {
		return download.Size{}, err
	}
	return download.Measure(ctx, cacheRoot, request)
}

// Cached returns the file that Fetch last returned, if it is still there. It
// uses no network.
func (s Source) Cached(cacheRoot string) (string, bool) {
	request := download.Request{URL: s.URL, Digest: s.Digest}
	if s.Sums != "" {
		folder, name := s.savedList(cacheRoot)
		list, _ := os.ReadFile(folder.Path(name))
		request, _ = s.resolve(string(list))
	}
	return download.Cached(cacheRoot, request)
}

// savedList is the place of the list by which the source was last fetched.
func (s Source) savedList(cacheRoot string) (cache.Folder, string) {
	return cache.Folder{Root: cacheRoot, Name: "checksums"}, fmt.Sprintf("%.12x", sha256.Sum256([]byte(s.Sums+"\n"+s.File)))
}

// resolve picks the highest version among the listed files that match.
func (s Source) resolve(list string) (download.Request, error) {
	var best listed
	for _, file := range parseList(list) {
		// Alpine lists a lone checksum in a file that is named after its subject.
		if file.name == "" && strings.HasPrefix(path.Base(s.Sums), s.File+".") {
			file.name = s.File
		}
		matches, _ := path.Match(s.File, file.name)
		if matches && fs.ValidPath(file.name) && (best.name == "" || newer(file.name, best.name)) {
			best = file
		}
	}
	base, err := url.Parse(s.Sums)
	if err != nil || best.name == "" {
		return download.Request{}, errdefs.New(api.CodeNotFound, "%s lists no SHA-256 or SHA-512 for a file like %s", base.Redacted(), s.File).
			WithHint("The publisher may have renamed it. Upgrade Mirage, or correct the entry in systems.toml in MIRAGE_HOME.")
	}
	return download.Request{URL: base.ResolveReference(&url.URL{Path: best.name}).String(), Digest: best.digest}, nil
}

// newer compares runs of digits as numbers, and puts 24.04.1 after 24.04.
func newer(a, b string) bool {
	return version.Compare(version.Version{Version: a}, version.Version{Version: b}) > 0
}

type listed struct {
	name   string
	digest download.Digest
}

// parseList reads the output of sha256sum and of BSD's sha256, and passes over
// all else, such as comments and an OpenPGP signature.
func parseList(list string) []listed {
	var (
		files []listed
		gnu   = regexp.MustCompile(`^([[:xdigit:]]+)(?:\s+\*?(?:\./)?(.+))?$`)
		bsd   = regexp.MustCompile(`^SHA(?:256|512) ?\((?:\./)?(.+)\) ?= ?([[:xdigit:]]+)$`)
	)
	for line := range strings.Lines(string(textfile.Decode([]byte(list)))) {
		var file listed
		line = strings.TrimSpace(line)
		if parts := gnu.FindStringSubmatch(line); parts != nil {
			file = listed{parts[2], download.Digest(parts[1])}
		} else if parts := bsd.FindStringSubmatch(line); parts != nil {
			file = listed{parts[1], download.Digest(parts[2])}
		}
		if file.digest.Valid() {
			files = append(files, file)
		}
	}
	return files
}
