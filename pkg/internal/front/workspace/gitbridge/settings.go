package gitbridge

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// carriedSettings is the allowlist. A * stands for any subsection. None of these names a
// program or a file of the host, or holds a credential outside a URL.
var carriedSettings = []string{
	"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
	"core.autocrlf", "core.eol", "core.safecrlf", "core.filemode", "core.symlinks", "core.quotepath",
	"core.whitespace", "core.abbrev", "core.sparsecheckout", "core.sparsecheckoutcone",
	"i18n.commitencoding", "i18n.logoutputencoding",
	"status.showuntrackedfiles", "status.renames", "status.submodulesummary",
	"diff.renames", "diff.algorithm", "diff.ignoresubmodules", "diff.submodule",
	"pull.rebase", "pull.ff", "merge.ff", "merge.conflictstyle", "push.default", "remote.pushdefault",
	"remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.tagopt",
	"remote.*.promisor", "remote.*.partialclonefilter",
	"branch.*.remote", "branch.*.pushremote", "branch.*.merge", "branch.*.rebase",
	"submodule.active", "submodule.recurse",
	"submodule.*.url", "submodule.*.active", "submodule.*.branch", "submodule.*.ignore",
}

// addressSettings are the last parts of the keys whose value can be a URL.
var addressSettings = []string{"url", "pushurl", "remote", "pushremote", "pushdefault"}

// promisorSetting makes the guest's repository a partial clone, so that Git accepts the lack
// of what is left out. No such remote exists: its name shows in the error when Git asks it.
var promisorSetting = gitrepo.Setting{Key: "extensions.partialclone", Value: "left-out-of-the-workspace"}

// settings is what the guest gets of the person's and the repository's set-up.
type settings struct {
	config gitrepo.Config
	// exclude, attributes and sparseCheckout are the files of those names in info/.
	exclude, attributes, sparseCheckout []byte
	// isPartial says that the host's repository may lack objects.
	isPartial bool
}

// openWithSettings is openRepository for one that is to be sent.
func openWithSettings(place Place, folder string) (*hostRepository, settings, error) {
	repository, err := openRepository(place, folder)
	if err != nil {
		return nil, settings{}, err
	}
	found, err := repository.readSettings()
	return repository, found, err
}

func (r *hostRepository) readSettings() (settings, error) {
	effective, err := r.EffectiveConfig(nil)
	if err != nil {
		return settings{}, err
	}
	personal, err := gitrepo.Repository{}.EffectiveConfig(nil)
	if err != nil {
		return settings{}, err
	}
	withGlobal := func(key, defaultName, name string) []byte {
		content := r.readGlobalFile(effective, personal, key, defaultName)
		if len(content) > 0 {
			content = append(content, '\n')
		}
		return append(content, r.readToCopy(filepath.Join(r.CommonDir, "info", name))...)
	}
	isPromisor := func(setting gitrepo.Setting) bool {
		return strings.HasSuffix(setting.Key, ".promisor") || setting.Key == promisorSetting.Key
	}
	return settings{
		config:         carried(effective),
		exclude:        withGlobal("core.excludesfile", "ignore", "exclude"),
		attributes:     withGlobal("core.attributesfile", "attributes", "attributes"),
		sparseCheckout: r.readToCopy(filepath.Join(r.GitDir, "info", "sparse-checkout")),
		isPartial:      slices.ContainsFunc(effective, isPromisor),
	}, nil
}

// readGlobalFile returns the file that a setting names. The person's own settings may name
// any file, but the repository's could have been written by an agent.
func (r *hostRepository) readGlobalFile(effective, personal gitrepo.Config, key, defaultName string) []byte {
	value, isSet := effective.Lookup(key)
	path := gitrepo.Resolve(r.WorkTree, value)
	switch {
	case !isSet:
		path = gitrepo.Environment{}.ConfigPath(defaultName)
	case value != personal.Get(key) || path != gitrepo.Resolve("/", value):
		return r.readToCopy(path)
	}
	content, _ := gitrepo.ReadFile(path, gitrepo.MaxConfigSize)
	return content
}

func carried(config gitrepo.Config) (kept gitrepo.Config) {
	for _, setting := range config {
		section, subsection, name := setting.Split()
		pattern := setting.Key
		if subsection != "" {
			pattern = section + ".*." + name
		}
		// A fetch from a URL can leave a remote that has the URL for its name.
		if !slices.Contains(carriedSettings, pattern) || strings.Contains(subsection, "://") {
			continue
		}
		if slices.Contains(addressSettings, name) {
			setting.Value = withoutCredentials(setting.Value)
			if setting.Value == "" {
				continue
			}
		}
		kept = append(kept, setting)
	}
	return kept
}

// encodeConfig returns the guest's whole configuration file.
func (s settings) encodeConfig(format gitobject.Format, isPartial bool) []byte {
	var extensions gitrepo.Config
	if format == gitobject.SHA256 {
		extensions = append(extensions, gitrepo.Setting{Key: "extensions.objectformat", Value: "sha256"})
	}
	if isPartial {
		extensions = append(extensions, promisorSetting)
	}
	version := "0"
	if len(extensions) > 0 {
		version = "1"
	}
	core := gitrepo.Config{
		{Key: "core.repositoryformatversion", Value: version},
		{Key: "core.bare", Value: "false"},
	}
	return slices.Concat(core, extensions, s.config).Encode()
}
