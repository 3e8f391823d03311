package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// assign parses words into the field of the named key.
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

// suggestKey returns a sentence that offers the nearest key, or nothing.
func suggestKey(name string, keys []key) string {
	known := append(names(keys), "format", claimsTable+"NAME")
	if profile, ok := nameIn(profilesTable, name); ok {
		known = append(known, profilesTable+profile+extendsKey)
	}
	return suggest.Offer(nearestKeys(name, known))
}

// nearestKeys looks for a misspelling, then for a key with something added or left out at
// the end, such as a unit, and then for the same last word under other tables.
func nearestKeys(name string, known []string) []string {
	if similar := suggest.Matches(name, known); len(similar) > 0 {
		return similar[:1]
	}
	for _, key := range known {
		if strings.HasPrefix(name, key) || strings.HasPrefix(key, name) {
			return []string{key}
		}
	}
	const maxSuggestions = 4
	lastWord := name[strings.LastIndex(name, ".")+1:]
	var sameWord []string
	for _, key := range known {
		if strings.HasSuffix("."+key, "."+lastWord) && len(sameWord) < maxSuggestions {
			sameWord = append(sameWord, key)
		}
	}
	return sameWord
}
