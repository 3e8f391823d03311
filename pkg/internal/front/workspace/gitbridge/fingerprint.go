package gitbridge

import (
	"encoding/json"
	"fmt"
	"hash"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// fingerprintFormat changes whenever the guest would get something else from the same host.
const fingerprintFormat = 1

// fingerprint is the content of Sent.Fingerprint.
type fingerprint struct {
	Format       int                     `json:"format"`
	Repositories []repositoryFingerprint `json:"repositories"`
}

type repositoryFingerprint struct {
	Folder string `json:"folder"`
	// Digest changes with whatever the guest gets of the repository.
	Digest string `json:"digest"`
	// Notices are repeated to each workspace that starts from this state.
	Notices []string `json:"notices,omitempty"`
}

// parseFingerprint returns an empty fingerprint for text that it does not understand.
func parseFingerprint(text string) fingerprint {
	var parsed fingerprint
	if err := json.Unmarshal([]byte(text), &parsed); err != nil || parsed.Format != fingerprintFormat {
		return fingerprint{}
	}
	return parsed
}

func (f fingerprint) String() string {
	text, _ := json.Marshal(f) // plain data cannot fail
	return string(text)
}

func (f fingerprint) find(folder string) (repositoryFingerprint, bool) {
	for _, repository := range f.Repositories {
		if repository.Folder == folder {
			return repository, true
		}
	}
	return repositoryFingerprint{}, false
}

// addTo adds the repository's state to a digest. It reads neither the index nor a ref: Git
// replaces such a file to change it.
func (r *hostRepository) addTo(digest hash.Hash, settings settings) {
	addStat := func(dir string, names ...string) {
		for _, name := range names {
			path := filepath.Join(dir, name)
			fmt.Fprintln(digest, path, gitrepo.StatOf(path))
		}
	}
	addStat(r.GitDir, "HEAD", "index", wire.GitPendingMessage)
	addStat(r.GitDir, wire.GitPendingCommits...)
	addStat(r.CommonDir, "packed-refs", "shallow", "objects/info/alternates")
	addStat(r.CommonDir, r.LooseRefNames(sharedRefs...)...)
	fmt.Fprintf(digest, "%q %q %q %q", settings.config, settings.exclude, settings.attributes, settings.sparseCheckout)
}
