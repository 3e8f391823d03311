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

// CheckSpelling refuses a deny or ask rule that matches no operation, and so leaves
// open what it was meant to close.
func CheckSpelling(home store.Home, operations []op.Description) error {
	settings, err := config.Load(home)
	if err != nil {
		return err
	}
	known := []string{"@" + string(op.Read), "@" + string(op.Change), "@" + string(op.Destroy)}
	for _, operation := range operations {
		known = append(known, asJudged(operation.Describe()).Name)
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Profiles)) {
		for _, rule := range slices.Concat(settings.Profiles[name].Deny, settings.Profiles[name].Ask) {
			pattern, _ := split(rule)
			if !slices.ContainsFunc(operations, func(d op.Description) bool { return matchesOperation(pattern, asJudged(d.Describe())) }) {
				return errdefs.New(api.CodeInvalidArgument, "the rule %q of the profile %q matches no tool", rule, name).
					WithHint("%sCorrect it in %s.", suggest.Name(pattern, known), home.SettingsFile())
			}
		}
	}
	return nil
}
