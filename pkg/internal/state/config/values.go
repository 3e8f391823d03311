package config

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/tomledit"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// value converts between a field and its spellings. A single value is one word,
// so that "4" and 4 read alike.
type value struct {
	isList bool
	parse  func(words []string) error
	// format returns the value as a person would type it, and literal as TOML.
	format, literal func() string
}

func single[T any](field *T, parse func(string) (T, error), format func(T) string, spell func(string) string) value {
	return value{
		parse: func(words []string) (err error) {
			if len(words) != 1 {
				return errors.New("it takes one value, not a list")
			}
			*field, err = parse(strings.TrimSpace(words[0]))
			return err
		},
		format:  func() string { return format(*field) },
		literal: func() string { return spell(format(*field)) },
	}
}

func text(field *string) value {
	return single(field, func(word string) (string, error) { return word, nil }, bare, tomledit.Quote)
}

// file takes only an absolute path. Another would start from the folder of each
// command, which an agent may be able to write.
func file(field *string) value {
	return single(field, func(word string) (string, error) {
		if word != "" && !filepath.IsAbs(word) {
			return "", fmt.Errorf("the path %q must start with /", word)
		}
		return word, nil
	}, bare, tomledit.Quote)
}

func boolean(field *bool) value {
	return single(field, func(word string) (bool, error) {
		switch strings.ToLower(word) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", word)
	}, strconv.FormatBool, bare)
}

func count(field *int, least int) value {
	const most = 1_000_000
	return single(field, func(word string) (int, error) {
		n, err := strconv.Atoi(word)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", word, least, most)
		}
		return n, nil
	}, strconv.Itoa, bare)
}

func size(field *int, leastMB int) value {
	return single(field, func(word string) (int, error) {
		mb, err := vm.ParseMB(word)
		if err == nil && mb < leastMB {
			err = fmt.Errorf("%q is less than %s", word, formatMB(leastMB))
		}
		return mb, err
	}, formatMB, tomledit.Quote)
}

func formatMB(mb int) string {
	if mb > 0 && mb%gib == 0 {
		return fmt.Sprintf("%dG", mb/gib)
	}
	return fmt.Sprintf("%dM", mb)
}

func duration(field *time.Duration) value {
	return single(field, vm.ParseDuration, func(d time.Duration) string {
		const day = 24 * time.Hour
		switch {
		case d == 0:
			return "0"
		case d%day == 0:
			return fmt.Sprintf("%dd", d/day)
		case d%time.Hour == 0:
			return fmt.Sprintf("%dh", d/time.Hour)
		case d%time.Minute == 0:
			return strings.TrimSuffix(d.String(), "0s")
		}
		return d.String()
	}, tomledit.Quote)
}

func mode(field *api.NetworkMode, widest api.NetworkMode) value {
	modes := api.NetworkModes()
	return oneOf(field, modes[:slices.Index(modes, widest)+1]...)
}

func oneOf[T ~string](field *T, choices ...T) value {
	parse := func(word string) (T, error) {
		choice := T(strings.ToLower(word))
		if !slices.Contains(choices, choice) {
			return "", fmt.Errorf("%q is not one of %v", word, choices)
		}
		return choice, nil
	}
	return single(field, parse, func(choice T) string { return string(choice) }, tomledit.Quote)
}

func list(field *[]string, check func(string) error) value {
	literal := func() string { return tomledit.List(*field) }
	parse := func(words []string) error {
		for _, word := range words {
			if err := check(word); err != nil {
				return err
			}
		}
		*field = words
		return nil
	}
	return value{isList: true, parse: parse, format: literal, literal: literal}
}

func anyWord(string) error { return nil }

func checkRule(rule string) error {
	operation, name, scoped := strings.Cut(rule, ":")
	foreign := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(",;:|{}", r) }
	// A rule that can match nothing would leave open what it was meant to deny.
	if operation == "" || scoped && name == "" || strings.ContainsFunc(operation+name, foreign) {
		return fmt.Errorf("%q is not one rule, such as vm_exec, file_*, @read or vm_delete:test-*", rule)
	}
	return checkGlob(rule)
}

func checkGlob(glob string) error {
	if _, err := path.Match(glob, ""); err != nil {
		return fmt.Errorf("%q is not a valid pattern", glob)
	}
	return nil
}

func checkFolder(folder string) error {
	if first, _, _ := strings.Cut(folder, "/"); folder == "" || first != "" && first != "~" && first != StartFolder {
		return fmt.Errorf("the folder %q must start with /, ~ or a dot", folder)
	}
	return nil
}

func bare(word string) string { return word }
