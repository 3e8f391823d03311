package config

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/tomledit"
)

// Entry is one setting as a person sees it.
type Entry struct {
	Key     string `json:"key" desc:"Dotted name of the setting."`
	Value   string `json:"value" desc:"The value in force."`
	Default string `json:"default" desc:"The value when config.toml names none."`
	Doc     string `json:"description" desc:"What the setting does."`
}

// Get returns the setting with the given dotted key, or those of a table such as
// "sizes", or all of them for an empty key.
func (s *Settings) Get(name string) ([]Entry, error) {
	defaults := Defaults()
	defaultKeys := defaults.keys()
	keys := s.keys()
	var entries []Entry
	for _, key := range keys {
		if name != "" && name != key.name && !strings.HasPrefix(key.name, name+".") {
			continue
		}
		entry := Entry{Key: key.name, Value: key.value.format(), Doc: key.doc}
		if i := slices.Index(names(defaultKeys), key.name); i >= 0 {
			entry.Default = defaultKeys[i].value.format()
		}
		entries = append(entries, entry)
	}
	if entries == nil {
		_, err := lookUp(keys, name) // for its error, which suggests a key
		return nil, err
	}
	return entries, nil
}

// AffectsPermissions reports whether a key or table bears on permissions, so that only a
// person may see or change it.
func AffectsPermissions(name string) bool {
	table, _, _ := strings.Cut(name, ".")
	return table == "profiles" || table == "http" || table == "audit" || table == credentialFilesKey
}

// Set stores one setting and leaves the rest of the file, comments included, as
// it was. A list is given in TOML's brackets or as words between commas.
func Set(ctx context.Context, home store.Home, name, value string) error {
	literal, err := literalOf(name, value)
	if err != nil {
		return err
	}
	return edit(ctx, home, func(doc *tomledit.Document) ([]byte, error) {
		return doc.With(name, literal), nil
	})
}

// Unset removes a setting, or a whole table such as "http.tokens.ci".
func Unset(ctx context.Context, home store.Home, name string) error {
	return edit(ctx, home, func(doc *tomledit.Document) ([]byte, error) {
		isSet := slices.ContainsFunc(doc.Entries, func(entry tomledit.Entry) bool {
			return entry.Key == name || strings.HasPrefix(entry.Key, name+".")
		})
		if !isSet {
			return nil, errdefs.New(api.CodeNotFound, "%s does not set %.100q", home.SettingsFile(), name).
				WithHint("See the settings with `mirage config get` (config_get).")
		}
		text, ok := doc.Without(name)
		if !ok {
			return nil, errdefs.New(api.CodeUnsupported, "%s shares a line with other settings", name).
				WithHint("Edit %s by hand.", home.SettingsFile())
		}
		return text, nil
	})
}

// edit applies a change to the file under its lock, and stores the result only if it is valid.
func edit(ctx context.Context, home store.Home, change func(*tomledit.Document) ([]byte, error)) error {
	if err := os.MkdirAll(home.Dir, 0o700); err != nil {
		return err
	}
	lock, err := hostfs.Lock(ctx, home.SettingsLock())
	if err != nil {
		return err
	}
	defer lock.Close()

	path := home.SettingsFile()
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target // People link their settings from a repository of dotfiles.
	}
	text, encoding, err := read(path)
	if err != nil {
		return err
	}
	if len(text) == 0 {
		text = fmt.Appendf(nil, "format = %d\n", format)
	}
	doc, err := tomledit.Parse(text)
	if err != nil {
		return fmt.Errorf("%s, %w", path, err)
	}
	text, err = change(doc)
	if err != nil {
		return err
	}
	if _, err := parse(text); err != nil {
		return errdefs.New(api.CodeInvalidArgument, "%s would not be valid after this change: %w", path, err).
			WithHint("Nothing was changed. Edit the file by hand.")
	}
	return hostfs.WriteFile(path, encoding.Encode(text))
}

// literalOf checks value and spells it as TOML.
func literalOf(name, value string) (string, error) {
	if isExtends(name) {
		return tomledit.Quote(value), nil
	}
	// The value is parsed into settings that are then thrown away.
	scratch := Defaults()
	scratch.declare(name)
	key, err := lookUp(scratch.keys(), name)
	if err != nil {
		return "", err
	}
	words := []string{value}
	if key.value.isList {
		words, err = SplitList(value)
		if err != nil {
			return "", err
		}
	}
	if err := assign(scratch.keys(), name, words); err != nil {
		return "", err
	}
	if _, err := scratch.TrustCertificates.PEM(); err != nil {
		return "", err
	}
	return key.value.literal(), nil
}

// SplitList returns the words of a list, as it is given to Set.
func SplitList(value string) ([]string, error) {
	if strings.HasPrefix(value, "[") {
		doc, err := tomledit.Parse([]byte("list = " + value))
		if err != nil {
			return nil, errdefs.New(api.CodeInvalidArgument, "%.100q is not a list", value).
				WithHint(`Write a,b or ["a", "b"].`)
		}
		return doc.Entries[0].Words, nil
	}
	var words []string
	for word := range strings.SplitSeq(value, ",") {
		word = strings.TrimSpace(word)
		if word != "" {
			words = append(words, word)
		}
	}
	return words, nil
}
