package config

import (
	"errors"
	"fmt"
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
	// format returns the value as a person would type it.
	format func() string
	// literal returns the value as TOML.
	literal func() string
}

// single is the value of a field that takes one word. toTOML turns what format returns
// into a TOML literal.
func single[T any](
	field *T, parse func(string) (T, error), format func(T) string, toTOML func(string) string,
) value {
	return value{
		parse: func(words []string) (err error) {
			if len(words) != 1 {
				return errors.New("it takes one value, not a list")
			}
			*field, err = parse(strings.TrimSpace(words[0]))
			return err
		},
		format:  func() string { return format(*field) },
		literal: func() string { return toTOML(format(*field)) },
	}
}

func text(field *string) value {
	parse := func(word string) (string, error) { return word, nil }
	return single(field, parse, unchanged, tomledit.Quote)
}

// file takes an absolute path, or nothing.
func file(field *string) value {
	parse := func(word string) (string, error) {
		if word == "" {
			return "", nil
		}
		return word, checkAbsolute(word)
	}
	return single(field, parse, unchanged, tomledit.Quote)
}

func boolean(field *bool) value {
	parse := func(word string) (bool, error) {
		switch strings.ToLower(word) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", word)
	}
	return single(field, parse, strconv.FormatBool, unchanged)
}

func count(field *int, least int) value {
	const most = 1_000_000
	parse := func(word string) (int, error) {
		n, err := strconv.Atoi(word)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", word, least, most)
		}
		return n, nil
	}
	return single(field, parse, strconv.Itoa, unchanged)
}

func size(field *int, leastMB int) value {
	parse := func(word string) (int, error) {
		mb, err := vm.ParseMB(word)
		if err != nil {
			return 0, err
		}
		if mb < leastMB {
			return 0, fmt.Errorf("%q is less than %s", word, formatMB(leastMB))
		}
		return mb, nil
	}
	return single(field, parse, formatMB, tomledit.Quote)
}

func formatMB(mb int) string {
	if mb > 0 && mb%gib == 0 {
		return fmt.Sprintf("%dG", mb/gib)
	}
	return fmt.Sprintf("%dM", mb)
}

func duration(field *time.Duration) value {
	return single(field, vm.ParseDuration, formatDuration, tomledit.Quote)
}

func formatDuration(d time.Duration) string {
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
}

// networkMode accepts the modes from the narrowest up to widest.
func networkMode(field *api.NetworkMode, widest api.NetworkMode) value {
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

func unchanged(word string) string { return word }
