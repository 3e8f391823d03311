package protect

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/filetree/guestmark"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
)

// settingsNames are the files and folders from which a program on the host takes
// commands to run when it opens a project.
var settingsNames = []string{
	// MCP clients and coding agents.
	".mcp.json", ".claude", ".cursor", ".codex", ".gemini", ".windsurf", ".continue", ".roo",
	".trae", ".kilocode", ".kiro", ".amazonq", ".qwen", ".junie", ".opencode", "opencode.json",
	"opencode.jsonc", ".aider.conf.yml",
	// Editors.
	".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json",
	".exrc", ".vimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el",
	// Tools that act when a shell enters the folder.
	".envrc", ".direnv", ".mise",
	// The managers of Git hooks, whose installed hooks run what these say, and Mercurial.
	".husky", ".pre-commit-config.yaml", ".lefthook", "hgrc",
}

// settingsFamilies matches the settings that have many spellings.
var settingsFamilies = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\.(code-workspace|sublime-project)$` +
		`|^\.?(mise(\.\w+)*\.toml|lefthook(-local)?\.(ya?ml|toml|jsonc?))$`)
})

// sharedSettings is a folder at the top in which several tools also look.
const sharedSettings = ".config"

// dependencyFolders hold other people's packages. Many of those ship their authors'
// editor settings, and a package manager has to be able to replace them.
var dependencyFolders = []string{"node_modules", "site-packages", "vendor"}

const reasonSettings = "a setting that an editor, an MCP client or a shell obeys"

func isSettings(path string) bool {
	name := nameOf(path)
	if name == "mise" {
		return nameOf(filepath.Dir(path)) == sharedSettings
	}
	if slices.Contains(settingsNames, name) {
		return true
	}
	// This spares most names the regular expression.
	mayBeOfFamily := strings.Contains(name, "-") ||
		strings.Contains(name, "mise") ||
		strings.Contains(name, "lefthook")
	return mayBeOfFamily && settingsFamilies().MatchString(name)
}

// checkSettings refuses a path that is, or lies in, protected project settings.
func (g *Guard) checkSettings(path string) error {
	for _, settings := range withParents(path) {
		if !isSettings(settings) {
			continue
		}
		protected, err := g.protects(settings)
		if err != nil {
			return err
		}
		if !protected {
			continue
		}
		if err := g.refuse(path, settings, reasonSettings); err != nil {
			return err
		}
	}
	return nil
}

// protects reports whether the settings at a path are closed to the guest.
func (g *Guard) protects(settings string) (bool, error) {
	relative, below := cutFolder(settings, g.top)
	switch {
	case !below:
		// The top lies in the settings. They are protected unless it is part of a checkout,
		// since some agents keep whole checkouts in their settings folder.
		inCheckout, err := g.checkoutBelow(settings)
		return !inCheckout, err
	case filepath.Dir(relative) == ".", pathfold.Fold(filepath.Dir(relative)) == sharedSettings:
		return true, nil
	case g.made[settings],
		inDependency(filepath.Base(g.top) + "/" + relative),
		guestmark.Made(settings):
		return false, nil
	default:
		// New ones are allowed here, or no project could be cloned into a mount.
		return exists(settings)
	}
}

// checkoutBelow reports whether the top belongs to a repository that lies below folder.
func (g *Guard) checkoutBelow(folder string) (bool, error) {
	for dir := g.top; dir != folder; dir = filepath.Dir(dir) {
		if found, err := exists(filepath.Join(dir, dotGit)); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

func inDependency(relative string) bool {
	return slices.ContainsFunc(strings.Split(relative, "/"), func(name string) bool {
		return slices.Contains(dependencyFolders, name)
	})
}

// remember notes that the guest has made path, so that it can change it again.
func (g *Guard) remember(path string) {
	const maxMade = 100_000
	// What took a writable glob to make is protected again without that glob.
	if isSettings(path) && !g.lifted(path, path) && len(g.made) < maxMade {
		g.made[path] = true
		guestmark.SetMade(path)
	}
}
