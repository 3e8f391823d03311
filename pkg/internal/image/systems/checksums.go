package systems

import (
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"strings"

	"pault.ag/go/debian/version"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// resolve picks the highest version among the listed files that match.
func (s Source) resolve(list string) (download.Request, error) {
	var best listedFile
	for _, file := range parseChecksumList(list) {
		// Alpine lists a lone checksum in a file that is named after its subject.
		if file.name == "" && strings.HasPrefix(path.Base(s.Sums), s.File+".") {
			file.name = s.File
		}
		matches, _ := path.Match(s.File, file.name)
		if matches && fs.ValidPath(file.name) && (best.name == "" || isNewer(file.name, best.name)) {
			best = file
		}
	}
	base, err := url.Parse(s.Sums)
	if err != nil || best.name == "" {
		return download.Request{}, errdefs.New(api.CodeNotFound,
			"%s lists no SHA-256 or SHA-512 for a file like %s", base.Redacted(), s.File).
			WithHint("The publisher may have renamed it. " +
				"Upgrade Mirage, or correct the entry in systems.toml in MIRAGE_HOME.")
	}
	address := base.ResolveReference(&url.URL{Path: best.name})
	return download.Request{URL: address.String(), Digest: best.digest}, nil
}

// isNewer compares runs of digits as numbers, and puts 24.04.1 after 24.04.
func isNewer(a, b string) bool {
	return version.Compare(version.Version{Version: a}, version.Version{Version: b}) > 0
}

type listedFile struct {
	name   string
	digest download.Digest
}

// parseChecksumList reads the output of sha256sum and of BSD's sha256, and passes over
// all else, such as comments and an OpenPGP signature.
func parseChecksumList(list string) []listedFile {
	var (
		files []listedFile
		gnu   = regexp.MustCompile(`^([[:xdigit:]]+)(?:\s+\*?(?:\./)?(.+))?$`)
		bsd   = regexp.MustCompile(`^SHA(?:256|512) ?\((?:\./)?(.+)\) ?= ?([[:xdigit:]]+)$`)
	)
	for line := range strings.Lines(string(textfile.Decode([]byte(list)))) {
		var file listedFile
		line = strings.TrimSpace(line)
		if parts := gnu.FindStringSubmatch(line); parts != nil {
			file = listedFile{name: parts[2], digest: download.Digest(parts[1])}
		} else if parts := bsd.FindStringSubmatch(line); parts != nil {
			file = listedFile{name: parts[1], digest: download.Digest(parts[2])}
		}
		if file.digest.Valid() {
			files = append(files, file)
		}
	}
	return files
}
