package op

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// isPlaceholder reports whether an optional argument only fills its place. Some models
// and gateways leave nothing out, and send "" or 0 instead. Such a value counts as absent
// only if the schema refuses it, since one that it accepts may mean something.
func isPlaceholder(schema *jsonschema.Schema, value json.RawMessage) bool {
	if !isZero(schema, value) {
		return false
	}
	_, err := conform(schema, "placeholder", value)
	return err != nil
}

// isZero reports whether a value is "", 0 or an object of nothing else, and has the
// schema's type. The type matters: 0 for a user's name is a mistake, and no placeholder.
func isZero(schema *jsonschema.Schema, value json.RawMessage) bool {
	switch schema.Type {
	case "string":
		return string(value) == `""`
	case "integer", "number":
		var number float64
		return json.Unmarshal(value, &number) == nil && number == 0
	case "object":
		var fields map[string]json.RawMessage
		if json.Unmarshal(value, &fields) != nil {
			return false
		}
		for name, field := range fields {
			property := schema.Properties[name]
			if property == nil || !isZero(property, field) {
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
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(args, &fields) // decode says what is wrong with them
	for _, name := range names {
		if string(fields[name]) == `""` {
			return errdefs.New(api.CodeInvalidArgument, "%s is empty", name).
				WithHint("Give a value. To mean all, leave %s out or send null.", name)
		}
	}
	return nil
}

// refuseDoubtfulClearing enforces Facts.EmptyClears.
func refuseDoubtfulClearing(schema *jsonschema.Schema, args json.RawMessage) error {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(args, &fields) // decode says what is wrong with them
	var placeholders, clearing []string
	for _, name := range schema.PropertyOrder {
		property, value := schema.Properties[name], fields[name]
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
