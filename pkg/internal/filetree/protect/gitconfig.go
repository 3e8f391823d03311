package protect

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// harmlessSections are those in which no setting names a program or a file to obey.
var harmlessSections = []string{
	"advice", "author", "blame", "checkout", "color", "column", "committer", "feature", "grep",
	"i18n", "index", "log", "pack", "push", "rerere", "safe", "stash", "status", "tag",
}

// harmlessNames are the other settings that a guest may change, by section. A
// section that ends in a dot stands for all its subsections. Git gains ways to run a
// program with most releases, so whatever is not listed counts as one.
var harmlessNames = map[string][]string{
	"branch": {"autosetupmerge", "autosetuprebase", "sort"},
	"branch.": {
		"merge", "rebase", "description", "remote", "pushremote",
		"gh-merge-base", "github-pr-base-branch", "github-pr-owner-number",
		"gk-last-accessed", "gk-merge-base", "vscode-merge-base",
	},
	"commit": {"cleanup", "gpgsign", "status", "verbose"},
	"core": {
		"abbrev", "autocrlf", "bare", "bigfilethreshold", "checkstat", "commentchar", "commitgraph",
		"compression", "eol", "excludesfile", "filemode", "fsync", "ignorecase",
		"logallrefupdates", "longpaths", "precomposeunicode", "preloadindex", "quotepath",
		"repositoryformatversion", "safecrlf",
		"sharedrepository", "sparsecheckout", "sparsecheckoutcone", "splitindex", "symlinks",
		"trustctime", "untrackedcache", "whitespace",
	},
	"diff": {
		"algorithm", "colormoved", "context", "mnemonicprefix", "noprefix", "renamelimit", "renames",
	},
	"extensions": {"objectformat", "partialclone", "refstorage", "worktreeconfig"},
	"fetch": {
		"all", "fsckobjects", "parallel", "prune", "prunetags", "recursesubmodules", "writecommitgraph",
	},
	"gc": {
		"auto", "autodetach", "autopacklimit", "pruneexpire", "reflogexpire", "reflogexpireunreachable",
	},
	"help":        {"autocorrect"},
	"protocol":    {"version"},
	"transfer":    {"fsckobjects"},
	"http":        {"lowspeedlimit", "lowspeedtime", "postbuffer", "version"},
	"init":        {"defaultbranch"},
	"lfs":         {"repositoryformatversion"},
	"lfs.":        {"access", "locksverify"},
	"maintenance": {"auto"},
	"merge":       {"autostash", "conflictstyle", "ff", "log", "renamelimit", "renames", "stat"},
	"pull":        {"ff", "rebase"},
	"rebase":      {"autosquash", "autostash", "stat", "updaterefs"},
	"receive":     {"denycurrentbranch", "denydeletes", "denynonfastforwards"},
	"remote":      {"pushdefault"},
	"remote.": {
		"url", "pushurl", "fetch", "push", "mirror", "tagopt", "prune", "promisor",
		"partialclonefilter", "followremotehead", "skipfetchall", "gh-resolved",
	},
	"submodule":  {"active", "recurse"},
	"submodule.": {"url", "active", "branch", "ignore", "shallow", "update"},
	"user":       {"name", "email", "useconfigonly"},
}

// addressNames are the settings whose value Git takes for a repository's address.
var addressNames = []string{"url", "pushurl", "remote", "pushremote", "pushdefault", "partialclone"}

func isHarmless(setting gitrepo.Setting) bool {
	section, subsection, name := setting.Split()
	if slices.Contains(harmlessSections, section) {
		return true
	}
	if strings.Count(setting.Key, ".") > 1 {
		section += "."
	}
	switch {
	case !slices.Contains(harmlessNames[section], name):
		return false
	case strings.HasPrefix(subsection, "-"):
		return false // older versions of Git pass the name of a remote on as an option
	case slices.Contains(addressNames, name):
		return isPlainAddress(setting.Value)
	case name == "update":
		return !strings.HasPrefix(setting.Value, "!")
	default:
		return true
	}
}

// isPlainAddress refuses an address that makes Git run a helper program, as
// ext::COMMAND does, or that ssh could read as an option.
func isPlainAddress(address string) bool {
	const schemeBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+.-"
	afterScheme := strings.TrimLeft(address, schemeBytes)
	scheme := strings.TrimSuffix(address, afterScheme)
	if host, isURL := strings.CutPrefix(afterScheme, "://"); isURL {
		builtIn := []string{"file", "git", "git+ssh", "http", "https", "ssh"}
		return slices.Contains(builtIn, scheme) && !strings.HasPrefix(host, "-")
	}
	return !strings.HasPrefix(afterScheme, "::") && !strings.HasPrefix(address, "-")
}

// partition splits settings into those that a guest may write and the others.
func partition(config gitrepo.Config) (harmless, others gitrepo.Config) {
	for _, setting := range config {
		if isHarmless(setting) {
			harmless = append(harmless, setting)
		} else {
			others = append(others, setting)
		}
	}
	return harmless, others
}

// changedKey returns the key of the first setting that is not harmless and differs
// between two files, or "". Removing one counts too: it may be the host's own guard.
func changedKey(before, after gitrepo.Config) string {
	_, before = partition(before)
	_, after = partition(after)
	for _, setting := range after {
		if !slices.Contains(before, setting) {
			return setting.Key
		}
	}
	for i, setting := range before {
		if i >= len(after) || after[i] != setting {
			return setting.Key
		}
	}
	if len(after) > len(before) {
		return after[len(before)].Key
	}
	return ""
}
