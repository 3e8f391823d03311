package ops

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// screening is what a search of a host folder for credentials has found.
type screening struct {
	// globs name the credential files there, under all their names.
	globs []string
	found credential.Found
}

func ledger(c *Call) credential.Ledger { return credential.Ledger(c.Home.LedgerDir()) }

// screenFolder finds nothing for a caller who may read credentials.
func screenFolder(c *Call, folder string) (screening, error) {
	globs := c.Settings.CredentialFiles
	if !c.Scope.HidesCredentials || len(globs) == 0 || !c.Scope.SeesPath(folder) {
		return screening{}, nil
	}
	finder, err := credential.NewFinder(globs, ledger(c))
	if err != nil {
		return screening{}, err
	}
	found := finder.Scan(folder, c.Scope.Project)
	return screening{globs: slices.Concat(globs, found.AliasGlobs()), found: found}, nil
}

// hideCredentials has an agent's mount hide the credential files in its folder. Git cannot work
// without its configuration, so one with a token is shown, which the gate asks about.
func (m *newMount) hideCredentials(c *Call) (err error) {
	m.screening, err = screenFolder(c, m.Host)
	if err != nil {
		return err
	}
	m.Credentials = m.globs
	if m.IsFile {
		// Hiding the file would leave nothing, so the gate asks about it too.
		m.ShownCredentials = slices.Concat(m.found.Files, m.found.GitConfigs)
		m.found.Files = nil
		return nil
	}
	m.ShownCredentials, err = fileserver.NotHidden(m.Mount, m.found.GitConfigs)
	return err
}

// noteWritable records the folders that a guest will be able to write, since it could then
// forge their Git index. Call it before the guest gets the mounts.
func (m mountChange) noteWritable(c *Call) error {
	for _, mount := range m.added {
		if mount.ReadOnly {
			continue
		}
		if err := ledger(c).NoteWritable(mount.forgeable(), mount.found.Tracked); err != nil {
			return err
		}
	}
	return nil
}

// forgeable returns the path for the ledger. A single file in a Git folder may be its index.
func (m newMount) forgeable() string {
	parent := filepath.Dir(m.Host)
	if _, err := os.Lstat(filepath.Join(parent, "HEAD")); m.IsFile && err == nil {
		return parent
	}
	return m.Host
}

// hiddenNotices names what the mounts that a call has added keep from the guest.
func (m mountChange) hiddenNotices(config vm.Config) (notices []string) {
	for _, mount := range m.added {
		if !config.System().MountsAreDevices && len(mount.found.Files) > 0 {
			notices = append(notices, fmt.Sprintf("The mount %s hides these credential files: %s. %s",
				mount.Guest, quoteBelow(mount.Host, mount.found.Files), askByName))
		}
	}
	return append(notices, m.hiddenByPerson(config)...)
}

const askByName = "If one is needed, copy it in by its own path with `mirage cp` (file_copy), which a person approves."

// quoteBelow lists host paths, each relative to a folder.
func quoteBelow(folder string, paths []string) string {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i], _ = filepath.Rel(folder, path) // both are absolute
	}
	return op.EnumerateQuoted(names)
}

// screenCopy returns what keeps the credential files out of a copy of a folder, or
// nil. It names each in the report.
func screenCopy(
	c *Call, folder string, leftOut *archive.Report,
) (func(pathfilter.Entry) (archive.Screening, error), error) {
	screened, err := screenFolder(c, folder)
	if err != nil || len(screened.globs) == 0 {
		return nil, err
	}
	finder, err := credential.NewFinder(screened.globs, ledger(c))
	if err != nil {
		return nil, err
	}
	return func(entry pathfilter.Entry) (archive.Screening, error) {
		path := filepath.Join(folder, entry.Path)
		switch finder.Check(path, credential.Describe(entry)) {
		case credential.File:
			leftOut.Skip(entry.Path, "a credential file")
			return archive.Screening{LeaveOut: true}, nil
		case credential.GitConfig:
			leftOut.Skip(entry.Path, "only the token in it")
			content, err := credential.ReadWithoutTokens(path)
			// An empty substitute must not be nil, which would copy the file as it is.
			return archive.Screening{Substitute: append([]byte{}, content...)}, err
		default:
			return archive.Screening{}, nil
		}
	}, nil
}
