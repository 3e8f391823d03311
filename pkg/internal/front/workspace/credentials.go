package workspace

import (
	"path/filepath"
	"slices"
	"strings"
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
		finder, _ := s.finder() // Each caller has checked it.
		return finder.Scan(s.folder, w.Project).Aliases
	})
	return s
}

// has reports whether an entry is one. To spare most calls the walk, a tracked file is looked
// for among the aliases only if it is new to the workspace.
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
	return (isNew || !finder.IsInIndex(path)) && slices.Contains(s.aliases(), path), nil
}

// leadsToAlias reports whether an entry is a link to an alias, or to a folder that holds one.
func (s *credentialScreen) leadsToAlias(entry manifest.Entry) (bool, error) {
	if entry.Kind != manifest.Link {
		return false, nil
	}
	if _, err := s.finder(); err != nil {
		return false, err
	}
	target, err := filepath.EvalSymlinks(filepath.Join(s.folder, entry.Path))
	if err != nil {
		return false, nil //nolint:nilerr // It leads nowhere.
	}
	isReached := func(alias string) bool { return strings.HasPrefix(alias+"/", target+"/") }
	return slices.ContainsFunc(s.aliases(), isReached), nil
}
