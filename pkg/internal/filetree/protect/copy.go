package protect

import (
	"errors"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// Copy judges a file or a tree that waits in a private folder to land on the host.
// The caller holds the folder's Lock until it has landed.
type Copy struct{ view view }

// Copy returns the judge of what is at staged and will land at target.
func (g *Guard) Copy(staged, target string) Copy {
	return Copy{view{Guard: g, source: staged, target: target}}
}

// ErrExistingRepository is the verdict on a path in a Git folder that the host has
// already. Merging two such folders would move the host's branches.
var ErrExistingRepository = errors.New("the Git folder exists already")

// Admit judges the entry that will land at path. The caller asks about each folder
// before its content, and deletes a refused entry before it asks about the next.
//
// A new repository cannot do without its settings. So Admit takes out those that a
// guest may not write, and returns their keys.
func (c Copy) Admit(path string) (droppedKeys []string, err error) {
	v := c.view
	staged := v.source + path[len(v.target):]
	entry, err := entryAt(staged)
	if err != nil {
		return nil, err
	}
	if err := c.checkExistingRepository(path, entry); err != nil {
		return nil, err
	}
	if entry.Type.IsRegular() {
		droppedKeys, err = c.cleanConfig(path, staged)
		if err != nil {
			return nil, err
		}
	}
	if err := v.checkArriving(path, entry); err != nil {
		return nil, err
	}
	return droppedKeys, v.checkNewMarker(path)
}

func (c Copy) checkExistingRepository(path string, entry Entry) error {
	onDisk := c.view.onDisk()
	// The copy as a whole may land anywhere in a Git folder. Below it, only an entry that could
	// be a Git folder needs a look, since what lies deeper is reached only through that.
	var candidates []string
	switch {
	case path == c.view.target:
		candidates = withParents(path)
	case entry.Type.IsDir() || nameOf(path) == dotGit:
		candidates = []string{path}
	}
	for _, dir := range candidates {
		isGit, err := onDisk.isGitFolder(dir)
		if err != nil {
			return err
		}
		if !isGit {
			continue
		}
		found, err := exists(dir) // Any .git counts as a Git folder, even a missing one.
		if err != nil {
			return err
		}
		if found && !onDisk.lifted(path, dir) {
			return ErrExistingRepository
		}
	}
	return nil
}

func (c Copy) cleanConfig(path, staged string) (droppedKeys []string, err error) {
	format, err := c.view.formatOf(path)
	if err != nil || format != gitConfig {
		return nil, err
	}
	content, err := readChecked(staged)
	if err != nil {
		return nil, err
	}
	config, err := gitrepo.ParseConfig(withoutNewWorkTree(path, nil, content))
	if err != nil {
		return nil, nil //nolint:nilerr // checkArriving refuses what cannot be read.
	}
	harmless, others := partition(config)
	if len(others) == 0 {
		return nil, nil
	}
	for _, setting := range others {
		droppedKeys = append(droppedKeys, setting.Key)
	}
	return droppedKeys, rewrite(staged, harmless.Encode())
}
