package gitrepo

import (
	"cmp"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Environment is the variables that git would run with, as KEY=VALUE. When it is
// empty, they are those of this process.
type Environment []string

func (e Environment) get(key string) string {
	if len(e) == 0 {
		return os.Getenv(key)
	}
	for _, variable := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(variable, key+"="); ok {
			return value
		}
	}
	return ""
}

// Resolve returns the place that a path in a setting means, given the folder that a
// relative one starts from.
func (e Environment) Resolve(base, path string) string {
	return resolve(base, e.expandHome(path))
}

// expandHome replaces a leading ~/ or ~USER/.
func (e Environment) expandHome(path string) string {
	first, rest, hasSlash := strings.Cut(path, "/")
	name, hasTilde := strings.CutPrefix(first, "~")
	if !hasSlash || !hasTilde {
		return path
	}
	home := e.get("HOME") // without one, Git cannot follow the path either
	if name != "" {
		account, err := user.Lookup(name)
		if err != nil {
			return path
		}
		home = account.HomeDir
	}
	return strings.TrimSuffix(home, "/") + "/" + rest
}

// ConfigPath returns the path of a file in the user's ~/.config/git.
func (e Environment) ConfigPath(name string) string {
	return filepath.Join(cmp.Or(e.get("XDG_CONFIG_HOME"), e.expandHome("~/.config")), "git", name)
}

func (e Environment) systemConfigFiles() []string {
	if isTrue(e.get("GIT_CONFIG_NOSYSTEM")) {
		return nil
	}
	return []string{cmp.Or(e.get("GIT_CONFIG_SYSTEM"), "/etc/gitconfig")}
}

func (e Environment) userConfigFiles() []string {
	if path := e.get("GIT_CONFIG_GLOBAL"); path != "" {
		return []string{path}
	}
	return []string{e.ConfigPath("config"), e.Resolve("/", "~/.gitconfig")}
}

// config returns the settings that GIT_CONFIG_COUNT announces. Only those without a
// subsection are spelled as a file's would be.
func (e Environment) config() (config Config) {
	count, _ := strconv.Atoi(e.get("GIT_CONFIG_COUNT"))
	for i := range count {
		key := e.get("GIT_CONFIG_KEY_" + strconv.Itoa(i))
		if key == "" {
			break
		}
		value := e.get("GIT_CONFIG_VALUE_" + strconv.Itoa(i))
		config = append(config, Setting{Key: strings.ToLower(key), Value: value})
	}
	return config
}
