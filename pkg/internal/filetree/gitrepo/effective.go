package gitrepo

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/wildmatch"
)

// EffectiveConfig returns the settings that git would obey now. Unlike LoadConfig, it
// follows an include only if its condition holds. The zero Repository has the settings
// that apply outside of any.
func (r Repository) EffectiveConfig(env Environment) (Config, error) {
	// An include can depend on a remote that is named after it, so those are found first.
	first := configLoader{repository: r, env: env}
	if err := first.load(); err != nil {
		return nil, err
	}
	if !first.askedForRemotes {
		return first.config, nil
	}
	second := configLoader{repository: r, env: env}
	for _, setting := range first.config {
		if section, _, name := setting.Split(); section == "remote" && name == "url" {
			second.remoteURLs = append(second.remoteURLs, setting.Value)
		}
	}
	if err := second.load(); err != nil {
		return nil, err
	}
	return second.config, nil
}

type configLoader struct {
	repository Repository
	env        Environment
	remoteURLs []string

	config          Config
	filesRead       int
	askedForRemotes bool
}

func (l *configLoader) load() error {
	files := slices.Concat(l.env.systemConfigFiles(), l.env.userConfigFiles())
	if l.repository.GitDir != "" {
		files = append(files, filepath.Join(l.repository.CommonDir, "config"))
	}
	for _, path := range files {
		if err := l.add(path); err != nil {
			return err
		}
	}
	if l.repository.GitDir != "" && l.config.Bool("extensions.worktreeconfig") {
		if err := l.add(filepath.Join(l.repository.GitDir, "config.worktree")); err != nil {
			return err
		}
	}
	l.config = append(l.config, l.env.config()...)
	return nil
}

func (l *configLoader) add(path string) error {
	data, err := ReadFile(path, MaxConfigSize)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	l.filesRead++
	if l.filesRead > maxConfigFiles {
		return fmt.Errorf("the includes that lead to %s come to more than %d files", path, maxConfigFiles)
	}
	config, err := ParseConfig(data)
	if err != nil {
		return fmt.Errorf("%s is not a Git configuration: %w", path, err)
	}

	dir := filepath.Dir(path)
	for _, setting := range config {
		l.config = append(l.config, setting)
		if !l.isActiveInclude(setting, dir) {
			continue
		}
		if err := l.add(l.env.Resolve(dir, setting.Value)); err != nil {
			return err
		}
	}
	return nil
}

// isActiveInclude reports whether a setting, in a file of the folder dir, includes another file.
func (l *configLoader) isActiveInclude(setting Setting, dir string) bool {
	if setting.Key == "include.path" {
		return true
	}
	section, condition, name := setting.Split()
	return section == "includeif" && name == "path" && l.conditionHolds(condition, dir)
}

func (l *configLoader) conditionHolds(condition, dir string) bool {
	if l.repository.GitDir == "" {
		return false
	}
	if pattern, ok := strings.CutPrefix(condition, "hasconfig:remote.*.url:"); ok {
		l.askedForRemotes = true
		return slices.ContainsFunc(l.remoteURLs, wildmatch.Compile(pattern, false).Match)
	}
	kind, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	switch kind {
	case "gitdir", "gitdir/i":
		return l.matchesGitDir(pattern, dir, kind == "gitdir/i")
	case "onbranch":
		head, _ := readLooseRef(l.repository.GitDir, "HEAD")
		branch, onBranch := strings.CutPrefix(head.Target, BranchPrefix)
		return onBranch && wildmatch.Compile(pattern, false).Match(branch)
	default:
		return false
	}
}

func (l *configLoader) matchesGitDir(pattern, dir string, ignoreCase bool) bool {
	switch {
	case strings.HasPrefix(pattern, "~/"):
		pattern = filepath.Join(RealPath(l.env.Resolve("/", "~/")), pattern[len("~/"):])
	case strings.HasPrefix(pattern, "./"):
		pattern = filepath.Join(RealPath(dir), pattern)
	case !filepath.IsAbs(pattern):
		pattern = "**/" + pattern
	}
	return wildmatch.Compile(pattern, ignoreCase).Match(RealPath(l.repository.GitDir))
}
