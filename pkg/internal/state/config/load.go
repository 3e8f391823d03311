package config

import (
	"bytes"
	"cmp"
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
	"github.com/mirage/mirage/pkg/internal/suggest"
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
	text, err := read(home.SettingsFile())
	if err != nil {
		return Settings{}, err
	}
	settings, err := parse(text)
	if err != nil {
		return Settings{}, fmt.Errorf("%s, %w", home.SettingsFile(), err)
	}
	return settings, nil
}

// read returns the file as UTF-8 without a byte-order mark.
func read(path string) ([]byte, error) {
	text, err := textfile.ReadFile(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return text, nil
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
			return Settings{}, errdefs.New(api.CodeInvalidArgument, "line %d: %s may hold only plain values", entry.Line, entry.Key)
		}
		if err := assign(keys, entry.Key, entry.Words); err != nil {
			return Settings{}, fmt.Errorf("line %d: %w", entry.Line, err)
		}
	}
	return settings, nil
}

// checkProfileName refuses an entry that is for another profile than it seems to be.
func (s *Settings) checkProfileName(entry tomledit.Entry) error {
	known := slices.Sorted(maps.Keys(s.Profiles))
	if name, ok := named(profilesTable, entry.Key); ok {
		if twin := first(known, func(other string) bool { return other != name && strings.EqualFold(other, name) }); twin != "" {
			return errdefs.New(api.CodeInvalidArgument, "the profiles %s and %s differ only in letter case", name, twin).WithHint("Spell them alike, or rename one.")
		}
	}
	isClaim := strings.HasPrefix(entry.Key, claimsTable)
	if strings.HasPrefix(entry.Key, "http.") && strings.HasSuffix(entry.Key, ".profile") && !isClaim {
		if name := strings.TrimSpace(strings.Join(entry.Words, " ")); name != "" && s.Profiles[name] == nil {
			return errdefs.New(api.CodeInvalidArgument, "%s: there is no profile %.80q", entry.Key, name).WithHint("The profiles are %s.", strings.Join(known, ", "))
		}
	}
	return nil
}

func checkFormat(doc *tomledit.Document) error {
	entry, ok := doc.Find("format")
	if !ok {
		return nil
	}
	switch n, err := strconv.Atoi(strings.Join(entry.Words, " ")); {
	case err != nil || n < 1:
		return errdefs.New(api.CodeInvalidArgument, "line %d: format is not a version number", entry.Line).WithHint("Write format = %d.", format)
	case n > format:
		return errdefs.New(api.CodeUnsupported, "line %d: the file has format %d, and this Mirage reads up to %d", entry.Line, n, format).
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
		builtins, parent := builtinProfiles(), strings.ToLower(strings.Join(entry.Words, " "))
		if builtins[parent] == nil {
			return errdefs.New(api.CodeInvalidArgument, "line %d: %q is not a built-in profile", entry.Line, parent).
				WithHint("Extend one of %s.", strings.Join(slices.Sorted(maps.Keys(builtins)), ", "))
		}
		name, _ := named(profilesTable, entry.Key)
		s.Profiles[name] = builtins[parent]
	}
	return nil
}

func (s *Settings) declare(key string) {
	if name, ok := named(profilesTable, key); ok && s.Profiles[name] == nil {
		s.Profiles[name] = &Profile{Network: api.NetNone, WithoutApproval: grantedByKey()}
	}
	if name, ok := named(tokensTable, key); ok && s.HTTP.Tokens[name] == nil {
		s.HTTP.Tokens[name] = &Token{}
	}
	// The name of a claim may hold dots. A key that ends in one is a table's header.
	if name, ok := strings.CutPrefix(key, claimsTable); ok && !strings.HasSuffix(key, ".") {
		s.HTTP.JWT.Claims[name] = &Claim{}
	}
}

// named returns NAME from a key of the form TABLE.NAME.FIELD.
func named(table, key string) (string, bool) {
	rest, inTable := strings.CutPrefix(key, table)
	name, _, hasField := strings.Cut(rest, ".")
	return name, inTable && hasField && vm.CheckName(name) == nil
}

func isExtends(key string) bool {
	name, ok := named(profilesTable, key)
	return ok && key == profilesTable+name+extendsKey
}

func assign(keys []key, name string, words []string) error {
	key, err := lookUp(keys, name)
	if err != nil {
		return err
	}
	if err := key.value.parse(words); err != nil {
		hint := "Correct the value."
		if classified, ok := errors.AsType[*api.Error](err); ok {
			hint = classified.Hint
		}
		return errdefs.New(api.CodeInvalidArgument, "%s: %w", name, err).WithHint("%s", hint)
	}
	return nil
}

func lookUp(keys []key, name string) (key, error) {
	if i := slices.IndexFunc(keys, func(k key) bool { return k.name == name }); i >= 0 {
		return keys[i], nil
	}
	return key{}, errdefs.New(api.CodeInvalidArgument, "unknown key %.100q", name).
		WithHint("%sList the keys with `mirage config get` (config_get).", suggestKey(name, keys))
}

// suggestKey offers the nearest key: a misspelling, else the same word with a unit
// added or under another table.
func suggestKey(name string, keys []key) string {
	known := append(names(keys), "format", claimsTable+"NAME")
	if profile, ok := named(profilesTable, name); ok {
		known = append(known, profilesTable+profile+extendsKey)
	}
	lastWord := name[strings.LastIndex(name, ".")+1:]
	sameWord := slices.DeleteFunc(slices.Clone(known), func(k string) bool { return !strings.HasSuffix("."+k, "."+lastWord) })
	nearest := cmp.Or(
		first(suggest.Matches(name, known), func(string) bool { return true }),
		first(known, func(k string) bool { return strings.HasPrefix(name, k) || strings.HasPrefix(k, name) }),
		strings.Join(sameWord[:min(len(sameWord), 4)], " or "),
	)
	if nearest == "" {
		return ""
	}
	return "Did you mean " + nearest + "? "
}

func first(words []string, matches func(string) bool) string {
	if i := slices.IndexFunc(words, matches); i >= 0 {
		return words[i]
	}
	return ""
}
