package gitbridge

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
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
	// Digest changes with whatever the guest gets of the repository. It is empty if the next
	// transfer must be tried in any case.
	Digest string `json:"digest"`
	// Held is nil if it is not known, as after an Update.
	Held *holdings `json:"held,omitempty"`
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

// digest stands for the repository's state. It reads neither the index nor a ref: Git
// replaces such a file to change it.
func (r *hostRepository) digest(settings settings) string {
	digest := sha256.New()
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
	return fmt.Sprintf("%x", digest.Sum(nil))
}
