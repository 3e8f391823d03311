package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/tomledit"
	"github.com/mirage/mirage/pkg/internal/textfile"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// format is the newest layout of the file that this release reads.
	format      = 1
	maxFileSize = 256 << 10
	extendsKey  = ".extends"
)

// Load reads the settings of home. A missing file gives the defaults.
func Load(home store.Home) (Settings, error) {
	text, _, err := read(home.SettingsFile())
	if err != nil {
		return Settings{}, err
	}
	settings, err := parse(text)
	if err != nil {
		return Settings{}, fmt.Errorf("%s, %w", home.SettingsFile(), err)
	}
	return settings, nil
}

// read returns the file as UTF-8 text, and how it was saved. A missing file is empty.
func read(path string) ([]byte, textfile.Encoding, error) {
	text, encoding, err := textfile.ReadForEditing(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, textfile.Unmarked, nil
	}
	if err != nil {
		return nil, textfile.Unmarked, err
	}
	// TOML does not accept CR alone as a line end.
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return text, encoding, nil
}

func parse(text []byte) (Settings, error) {
	if len(text) == 0 {
		return Defaults(), nil
	}
	doc, err := tomledit.Parse(text)
	if err != nil {
		return Settings{}, err
	}
	if err := checkFormat(doc); err != nil {
		return Settings{}, err
	}
	settings := Defaults()
	if err := settings.declareAll(doc); err != nil {
		return Settings{}, err
	}
	keys := settings.keys()
	for _, entry := range doc.Entries {
		if err := settings.checkProfileName(entry); err != nil {
			return Settings{}, fmt.Errorf("line %d: %w", entry.Line, err)
		}
		if entry.Key == "format" || isExtends(entry.Key) {
			continue
		}
		if entry.Nested {
			return Settings{}, errdefs.New(api.CodeInvalidArgument,
				"line %d: %s may hold only plain values", entry.Line, entry.Key)
		}
		if err := assign(keys, entry.Key, entry.Words); err != nil {
			return Settings{}, fmt.Errorf("line %d: %w", entry.Line, err)
		}
	}
	return settings, nil
}

// checkProfileName catches two slips that would give a caller the wrong permissions: a profile
// whose name differs from another's only in letter case, and a token whose profile does not exist.
func (s *Settings) checkProfileName(entry tomledit.Entry) error {
	known := slices.Sorted(maps.Keys(s.Profiles))
	if name, ok := nameIn(profilesTable, entry.Key); ok {
		for _, other := range known {
			if other != name && strings.EqualFold(other, name) {
				return errdefs.New(api.CodeInvalidArgument,
					"the profiles %s and %s differ only in letter case", name, other).
					WithHint("Spell them alike, or rename one.")
			}
		}
	}
	selectsProfile := strings.HasPrefix(entry.Key, "http.") &&
		strings.HasSuffix(entry.Key, ".profile") &&
		!strings.HasPrefix(entry.Key, claimsTable)
	if !selectsProfile {
		return nil
	}
	name := strings.TrimSpace(strings.Join(entry.Words, " "))
	if name != "" && s.Profiles[name] == nil {
		return errdefs.New(api.CodeInvalidArgument, "%s: there is no profile %.80q", entry.Key, name).
			WithHint("The profiles are %s.", strings.Join(known, ", "))
	}
	return nil
}

func checkFormat(doc *tomledit.Document) error {
	entry, ok := doc.Find("format")
	if !ok {
		return nil
	}
	version, err := strconv.Atoi(strings.Join(entry.Words, " "))
	if err != nil || version < 1 {
		return errdefs.New(api.CodeInvalidArgument, "line %d: format is not a version number", entry.Line).
			WithHint("Write format = %d.", format)
	}
	if version > format {
		return errdefs.New(api.CodeUnsupported,
			"line %d: the file has format %d, and this Mirage reads up to %d", entry.Line, version, format).
			WithHint("Upgrade Mirage.")
	}
	return nil
}

// declareAll creates the profiles, tokens and claims that doc names, so that their
// keys are known, and starts each profile from the one that it extends.
func (s *Settings) declareAll(doc *tomledit.Document) error {
	for _, table := range doc.Tables {
		if table.Repeated {
			return errdefs.New(api.CodeInvalidArgument, "line %d: no setting is a list of tables", table.Line).
				WithHint("Write [%s] with single brackets.", table.Key)
		}
		s.declare(table.Key + ".")
	}
	for _, entry := range doc.Entries {
		s.declare(entry.Key)
		if !isExtends(entry.Key) {
			continue
		}
		builtins := builtinProfiles()
		parent := strings.ToLower(strings.Join(entry.Words, " "))
		if builtins[parent] == nil {
			return errdefs.New(api.CodeInvalidArgument, "line %d: %q is not a built-in profile", entry.Line, parent).
				WithHint("Extend one of %s.", strings.Join(slices.Sorted(maps.Keys(builtins)), ", "))
		}
		name, _ := nameIn(profilesTable, entry.Key)
		s.Profiles[name] = builtins[parent]
	}
	return nil
}

// declare creates the profile, token or claim that key belongs to.
func (s *Settings) declare(key string) {
	if name, ok := nameIn(profilesTable, key); ok && s.Profiles[name] == nil {
		s.Profiles[name] = &Profile{Network: api.NetNone, WithoutApproval: grantedByKey()}
	}
	if name, ok := nameIn(tokensTable, key); ok && s.HTTP.Tokens[name] == nil {
		s.HTTP.Tokens[name] = &Token{}
	}
	// The name of a claim may hold dots. A key that ends in one is a table's header.
	if name, ok := strings.CutPrefix(key, claimsTable); ok && !strings.HasSuffix(key, ".") {
		s.HTTP.JWT.Claims[name] = &Claim{}
	}
}

// nameIn returns NAME from a key of the form TABLE.NAME.FIELD.
func nameIn(table, key string) (string, bool) {
	rest, inTable := strings.CutPrefix(key, table)
	name, _, hasField := strings.Cut(rest, ".")
	return name, inTable && hasField && vm.CheckName(name) == nil
}

func isExtends(key string) bool {
	name, ok := nameIn(profilesTable, key)
	return ok && key == profilesTable+name+extendsKey
}
