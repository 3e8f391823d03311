package gitrepo

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
)

// maxConfigFiles bounds a web of includes.
const maxConfigFiles = 100

// Loaded is every setting that may apply in a repository.
type Loaded struct {
	Config
	// Included are the files that an include names, whether or not they exist.
	Included []string
}

// LoadConfig reads the user's configuration and then the repository's. It follows
// every include, whatever its condition.
func (r Repository) LoadConfig() (Loaded, error) {
	files := append(Environment{}.userConfigFiles(),
		filepath.Join(r.CommonDir, "config"),
		filepath.Join(r.GitDir, "config.worktree"),
	)
	var loaded Loaded
	for _, path := range files {
		if err := loaded.add(path); err != nil {
			return Loaded{}, err
		}
	}
	return loaded, nil
}

func (l *Loaded) add(path string) error {
	data, err := ReadFile(path, MaxConfigSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	config, err := ParseConfig(data)
	if err != nil {
		return nil //nolint:nilerr // Git takes nothing from such a file either.
	}

	for _, setting := range config {
		l.Config = append(l.Config, setting)
		section, _, name := setting.Split()
		isInclude := name == "path" && (section == "include" || section == "includeif")
		if !isInclude {
			continue
		}
		included := Resolve(filepath.Dir(path), setting.Value)
		if slices.Contains(l.Included, included) {
			continue
		}
		if len(l.Included) == maxConfigFiles {
			return fmt.Errorf("%s includes more than %d files", path, maxConfigFiles)
		}
		l.Included = append(l.Included, included)
		if err := l.add(included); err != nil {
			return err
		}
	}
	return nil
}
