package policy

import (
	"maps"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// This file checks the rules themselves for mistakes. It judges no call.

// CheckSpelling refuses a deny or ask rule that matches no operation, and so leaves
// open what it was meant to close.
func CheckSpelling(home store.Home, catalog op.Catalog) error {
	settings, err := config.Load(home)
	if err != nil {
		return err
	}
	// An operation that is judged as another has no rules of its own.
	catalog = slices.DeleteFunc(slices.Clone(catalog), func(operation op.Description) bool {
		return operation.Facts().JudgedAs != ""
	})
	known := []string{"@" + string(op.Read), "@" + string(op.Change), "@" + string(op.Destroy)}
	for _, operation := range catalog {
		known = append(known, operation.Facts().Name)
	}

	for _, name := range slices.Sorted(maps.Keys(settings.Profiles)) {
		profile := settings.Profiles[name]
		for _, rule := range slices.Concat(profile.Deny, profile.Ask) {
			pattern, _ := splitRule(rule)
			if len(matchingOperations(catalog, pattern)) == 0 {
				const format = "the rule %q of the profile %q matches no tool"
				return errdefs.New(api.CodeInvalidArgument, format, rule, name).
					WithHint("%sCorrect it in %s.", suggest.Name(pattern, known), home.SettingsFile())
			}
		}
	}
	return nil
}

// matchingOperations returns the names of the operations that the first part of a rule matches.
func matchingOperations(catalog op.Catalog, pattern string) []string {
	var names []string
	for _, operation := range catalog {
		if matchesOperation(pattern, operation.Facts()) {
			names = append(names, operation.Facts().Name)
		}
	}
	return names
}
