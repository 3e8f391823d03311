package op

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// isPlaceholder reports whether a value stands for an optional argument that was meant to be
// left out. Some models and gateways send every argument, with "" or 0 for those that they do
// not use. Such a value counts as absent only if the schema refuses it, since one that the
// schema accepts may mean something.
func isPlaceholder(schema *jsonschema.Schema, value json.RawMessage) bool {
	if !isZero(schema, value) {
		return false
	}
	_, err := normalize(schema, "placeholder", value)
	return err != nil
}

// isZero reports whether a value is "", 0 or an object of only such values, and has the
// schema's type. The type matters: 0 for a user's name is a mistake to report.
func isZero(schema *jsonschema.Schema, value json.RawMessage) bool {
	switch schema.Type {
	case "string":
		return string(value) == `""`
	case "integer", "number":
		var number float64
		return json.Unmarshal(value, &number) == nil && number == 0
	case "object":
		var members Members
		if json.Unmarshal(value, &members) != nil {
			return false
		}
		for name, member := range members {
			property := schema.Properties[name]
			if property == nil || !isZero(property, member) {
				return false
			}
		}
		return true
	}
	return false
}

// refuseEmpty refuses "" for the arguments in Facts.NeverEmpty.
func refuseEmpty(names []string, args json.RawMessage) error {
	if len(names) == 0 {
		return nil
	}
	var members Members
	_ = json.Unmarshal(args, &members) // decode says what is wrong with them
	for _, name := range names {
		if string(members[name]) == `""` {
			return errdefs.New(api.CodeInvalidArgument, "%s is empty", name).
				WithHint("Give a value. To mean all, leave %s out or send null.", name)
		}
	}
	return nil
}

// refuseDoubtfulClearing enforces Facts.EmptyClears. A caller that sends a placeholder may
// also mean nothing by [], 0 or false, which would take a setting away.
func refuseDoubtfulClearing(schema *jsonschema.Schema, args json.RawMessage) error {
	var members Members
	_ = json.Unmarshal(args, &members) // decode says what is wrong with them
	var placeholders, clearing []string
	for _, name := range schema.PropertyOrder {
		property := schema.Properties[name]
		value := members[name]
		if isAbsent(value) || slices.Contains(schema.Required, name) {
			continue
		}
		switch {
		case isPlaceholder(property, value):
			placeholders = append(placeholders, name)
		case isZero(property, value), isEmptyList(value), string(value) == "false":
			clearing = append(clearing, name)
		}
	}
	if len(placeholders) == 0 || len(clearing) == 0 {
		return nil
	}
	return errdefs.New(api.CodeInvalidArgument,
		"%s is sent empty, so it is unclear whether these are meant to be cleared: %s",
		placeholders[0], strings.Join(clearing, ", ")).
		WithHint("Leave out each argument that is to stay as it is, or send null for it.")
}

func isEmptyList(value json.RawMessage) bool {
	var items []json.RawMessage
	return json.Unmarshal(value, &items) == nil && len(items) == 0
}
