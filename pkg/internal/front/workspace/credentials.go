package workspace

import (
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/filetree/guestmark"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
)

// credentialScreen finds the credential files that Git does not track in the host's folder.
type credentialScreen struct {
	folder string
	finder func() (*credential.Finder, error)
	// aliases are the ordinary names that such files have through a link. Finding them takes a
	// walk of the whole project.
	aliases func() []string
}

func (w *Workspace) newCredentialScreen() *credentialScreen {
	s := &credentialScreen{folder: w.Record.Host}
	s.finder = sync.OnceValues(func() (*credential.Finder, error) {
		return credential.NewFinder(w.Credentials, credential.Ledger(w.Home.LedgerDir()))
	})
	s.aliases = sync.OnceValue(func() []string {
		finder, _ := s.finder() // has calls it first.
		return finder.Scan(s.folder, w.Project).Aliases
	})
	return s
}

// has reports whether an entry is one. Only a path that is new to the workspace is looked
// for among the aliases.
func (s *credentialScreen) has(entry manifest.Entry, isNew bool) (bool, error) {
	if !entry.Kind.IsFile() {
		return false, nil
	}
	finder, err := s.finder()
	if err != nil {
		return false, err
	}
	path := filepath.Join(s.folder, entry.Path)
	facts := credential.FileFacts{
		Version: guestmark.Version{Size: entry.Size, Modified: time.Unix(0, entry.Stamp.Modified)},
		Mode:    entry.Perm,
	}
	if finder.Check(path, facts) != credential.None {
		return true, nil
	}
	return isNew && slices.Contains(s.aliases(), path), nil
}
