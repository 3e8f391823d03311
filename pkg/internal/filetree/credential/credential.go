// Package credential finds the host files that usually hold a password, a token or
// a private key, so that an agent's mounts and copies can leave them out.
package credential

import (
	"bytes"
	"encoding/pem"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/guestmark"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
)

// Kind says why a file is kept from an agent.
type Kind int

// The kinds.
const (
	// None is an ordinary file.
	None Kind = iota
	// File is a credential as a whole.
	File
	// GitConfig is a repository's configuration with a token in it. Git cannot work
	// without the rest of it.
	GitConfig
)

const (
	// maxFileSize is larger than any credential file.
	maxFileSize = 16 << 20
	// Only a file between these sizes is searched for a private key.
	minKeySize = 100
	maxKeySize = 16 << 10
)

// Finder tells credential files from others. It is not safe for concurrent use.
type Finder struct {
	// names has all the globs, and exceptions those that began with !, without it.
	names, exceptions pathfilter.Rules
	ledger            Ledger
	// indexes caches each repository's index, by its path.
	indexes map[string]cachedIndex
	// lastPath is what Named was last asked about. A mount asks many times for each new file.
	lastPath    string
	lastIsNamed bool
}

// NewFinder returns a finder of the files that the globs name. A glob matches at any
// depth unless it starts with / or ~, one that ends in / matches all in that folder,
// and one that starts with ! makes an exception.
func NewFinder(globs []string, ledger Ledger) (*Finder, error) {
	var names, exceptions []string
	for _, glob := range globs {
		glob, isException := strings.CutPrefix(glob, "!")
		glob = pathfold.Fold(fromRoot(glob))
		if isException {
			exceptions = append(exceptions, glob)
			glob = "!" + glob
		}
		names = append(names, glob)
	}
	nameRules, err := pathfilter.Compile(names...)
	if err != nil {
		return nil, err
	}
	exceptionRules, err := pathfilter.Compile(exceptions...)
	if err != nil {
		return nil, err
	}
	return &Finder{
		names:      nameRules,
		exceptions: exceptionRules,
		ledger:     ledger,
		indexes:    map[string]cachedIndex{},
	}, nil
}

// fromRoot rewrites a glob so that it matches absolute paths.
func fromRoot(glob string) string {
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	switch {
	case strings.HasPrefix(glob, "~/"):
		return pathfilter.Quote(gitrepo.Resolve("/", "~/")) + glob[1:]
	case strings.Contains(glob, "/") && !strings.HasPrefix(glob, "/"):
		return "**/" + strings.TrimPrefix(glob, "./")
	default:
		return glob
	}
}

func matches(rules pathfilter.Rules, path string) bool {
	return rules.Match(pathfold.Fold(strings.TrimPrefix(path, "/")), false)
}

// Named reports whether a glob names the absolute path. A branch may be called
// anything, so nothing in a Git folder counts.
func (f *Finder) Named(path string) bool {
	if path != f.lastPath {
		f.lastPath = path
		f.lastIsNamed = matches(f.names, path) && !inGitFolder(path)
	}
	return f.lastIsNamed
}

func inGitFolder(path string) bool { return strings.Contains(pathfold.Fold(path), "/.git/") }

// FileFacts are what a listing says of a regular file.
type FileFacts struct {
	guestmark.Version
	Mode fs.FileMode
}

// Describe returns the facts of a file.
func Describe(info fs.FileInfo) FileFacts {
	return FileFacts{
		Version: guestmark.Version{Size: info.Size(), Modified: info.ModTime()},
		Mode:    info.Mode(),
	}
}

// MayBeCredential reports, without reading the disk, whether a regular file could be a
// credential.
func (f *Finder) MayBeCredential(path string, facts FileFacts) bool {
	if len(f.names) == 0 {
		return false
	}
	return f.Named(path) || isGitConfig(path) || f.couldBeKey(path, facts)
}

// keyExtensions are those that people give a private key whose name does not show it.
var keyExtensions = []string{"", ".asc", ".bak", ".json", ".old", ".priv", ".private", ".txt"}

// couldBeKey picks the files in which to look for a private key, which spares reading
// all the others. ssh demands that only a key's owner can read it.
func (f *Finder) couldBeKey(path string, facts FileFacts) bool {
	if facts.Size < minKeySize || facts.Size > maxKeySize {
		return false
	}
	ownerOnly := facts.Mode&0o077 == 0
	if !ownerOnly && !slices.Contains(keyExtensions, strings.ToLower(filepath.Ext(path))) {
		return false
	}
	return !inGitFolder(path) && !f.Excepted(path)
}

// Excepted reports whether a glob makes an exception of the path, as of an example.
func (f *Finder) Excepted(path string) bool { return matches(f.exceptions, path) }

// Check says what the regular file at an absolute path is.
func (f *Finder) Check(path string, facts FileFacts) Kind {
	kind, tracked := f.classify(path, facts)
	if tracked {
		return None
	}
	return kind
}

// classify returns what a file is by itself, and whether Git tracks it. A file that a guest
// wrote is ordinary, since a guest already knows its content.
func (f *Finder) classify(path string, facts FileFacts) (kind Kind, tracked bool) {
	if !f.MayBeCredential(path, facts) || guestmark.Written(path, facts.Version) {
		return None, false
	}
	content, err := gitrepo.ReadFile(path, maxFileSize)
	named := f.Named(path)
	switch {
	case named && err != nil:
		return File, false
	case named && !isOnlyPublic(content), holdsPrivateKey(content):
		return File, f.tracked(path, content)
	case isGitConfig(path) && hasToken(content):
		return GitConfig, false
	default:
		return None, false
	}
}

// holdsPrivateKey recognises a file that begins with one, and a cloud's key file in JSON.
// A text that only speaks of keys is neither.
func holdsPrivateKey(content []byte) bool {
	isKeyFile := bytes.HasPrefix(content, []byte("-----BEGIN ")) ||
		bytes.Contains(content, []byte(`"private_key"`))
	return isKeyFile && bytes.Contains(content, []byte("PRIVATE KEY"))
}

// publicBlocks are the types of PEM block that hold no secret.
var publicBlocks = []string{
	"CERTIFICATE", "CERTIFICATE REQUEST", "TRUSTED CERTIFICATE", "X509 CRL", "PUBLIC KEY",
}

// isOnlyPublic reports whether a file is certificates and public keys, which share
// their usual extensions with private keys.
func isOnlyPublic(content []byte) bool {
	found := false
	for rest := content; len(rest) > 0; {
		line, afterLine, _ := bytes.Cut(rest, []byte("\n"))
		if len(bytes.TrimSpace(line)) == 0 || line[0] == '#' {
			rest = afterLine
			continue
		}
		if !bytes.HasPrefix(rest, []byte("-----BEGIN ")) {
			return false
		}
		block, afterBlock := pem.Decode(rest)
		if block == nil || !slices.Contains(publicBlocks, block.Type) {
			return false
		}
		found = true
		rest = afterBlock
	}
	// pem.Decode passes over a block that it cannot read.
	return found && !bytes.Contains(content, []byte("PRIVATE KEY"))
}

// isGitConfig goes by the path: the folder of a repository, bare or not, ends in .git.
func isGitConfig(path string) bool {
	name := pathfold.Fold(filepath.Base(path))
	if name == "config" || name == "config.worktree" {
		return strings.Contains(pathfold.Fold(path), ".git/")
	}
	return name == ".gitconfig"
}
