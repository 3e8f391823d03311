package op

import (
	"encoding/json"

	"github.com/google/jsonschema-go/jsonschema"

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

// refuseEmpty refuses "" for the arguments in Info.NeverEmpty.
func refuseEmpty(names []string, args json.RawMessage) error {
	if len(names) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(args, &fields) // decode says what is wrong with them
	for _, name := range names {
		if string(fields[name]) == `""` {
			return errdefs.New(errdefs.InvalidArgument, "%s is empty", name).
				WithHint("Give a value. To mean all, leave %s out or send null.", name)
		}
	}
	return nil
}
