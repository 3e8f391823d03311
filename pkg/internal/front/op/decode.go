package op

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// schedulingArgument is one that Gemini CLI adds to every tool for its own use, and
// then passes on.
const schedulingArgument = "wait_for_previous"

// Decode checks an operation's arguments and fills in their defaults.
func Decode[Args any](operation Description, args json.RawMessage) (Args, error) {
	var none Args
	facts := operation.Facts()
	if err := refuseEmpty(facts.NeverEmpty, args); err != nil {
		return none, err
	}
	if facts.EmptyClears {
		if err := refuseDoubtfulClearing(operation.InputSchema(), args); err != nil {
			return none, err
		}
	}
	return decode[Args](operation.InputSchema(), args)
}

// decode checks arguments against their schema and fills in defaults. A general
// validator would say where a schema failed; this says what to send instead, and
// forgives what models commonly send: null or a placeholder for absent, and 2.0 for 2.
func decode[In any](schema *jsonschema.Schema, args json.RawMessage) (in In, err error) {
	if isAbsent(args) {
		args = json.RawMessage("{}")
	}
	if args, err = conform(schema, "", args); err != nil {
		return in, err
	}
	if err := json.Unmarshal(args, &in); err != nil {
		return in, errdefs.New(api.CodeInvalidArgument, "arguments: %w", err)
	}
	return in, nil
}

func isAbsent(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

func conform(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	switch schema.Type {
	case "object":
		return conformObject(schema, path, value)
	case "array":
		return conformArray(schema, path, value)
	case "string":
		return value, checkString(schema, path, value)
	case "boolean":
		if json.Unmarshal(value, new(bool)) != nil {
			return nil, mismatch(schema, path, "must be true or false")
		}
		return value, nil
	default:
		return conformNumber(schema, path, value)
	}
}

func conformObject(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil || fields == nil {
		return nil, mismatch(schema, path, "must be an object")
	}
	if schema.Properties == nil {
		return value, nil
	}
	if path == "" {
		delete(fields, schedulingArgument)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if schema.Properties[name] == nil {
			return nil, errdefs.New(api.CodeInvalidArgument, "unknown argument %.80q", MemberPath(path, name)).
				WithHint("%sThe arguments are: %s.", suggest.Argument(name, schema.PropertyOrder), strings.Join(schema.PropertyOrder, ", "))
		}
	}
	for _, name := range schema.PropertyOrder {
		property := schema.Properties[name]
		required := slices.Contains(schema.Required, name)
		if !required && isPlaceholder(property, fields[name]) {
			delete(fields, name)
		}
		var err error
		switch {
		case !isAbsent(fields[name]):
			fields[name], err = conform(property, MemberPath(path, name), fields[name])
		case property.Default != nil:
			fields[name] = property.Default
		case required:
			err = mismatch(property, MemberPath(path, name), "is required")
		}
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}

func conformArray(schema *jsonschema.Schema, path string, value json.RawMessage) (_ json.RawMessage, err error) {
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		return nil, mismatch(schema, path, "must be a list")
	}
	if err := checkBounds(schema, path, float64(len(items)), asFloat(schema.MinItems), asFloat(schema.MaxItems), " items"); err != nil {
		return nil, err
	}
	for i := range items {
		if items[i], err = conform(schema.Items, fmt.Sprintf("%s[%d]", path, i), items[i]); err != nil {
			return nil, err
		}
	}
	return json.Marshal(items)
}

func conformNumber(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	var number float64
	if json.Unmarshal(value, &number) != nil {
		return nil, mismatch(schema, path, "must be a number")
	}
	if schema.Type == "integer" && number != math.Trunc(number) {
		return nil, mismatch(schema, path, "must be a whole number")
	}
	return strconv.AppendFloat(nil, number, 'f', -1, 64), checkBounds(schema, path, number, schema.Minimum, schema.Maximum, "")
}

func checkString(schema *jsonschema.Schema, path string, value json.RawMessage) error {
	var text string
	switch {
	case json.Unmarshal(value, &text) != nil:
		return mismatch(schema, path, "must be a string")
	case schema.Pattern == api.NamePattern:
		return vm.CheckName(text)
	case schema.Pattern != "" && !regexp.MustCompile(schema.Pattern).MatchString(text):
		return mismatch(schema, path, fmt.Sprintf("must match %s, and %.80q does not", schema.Pattern, text))
	case schema.Enum != nil && !slices.Contains(schema.Enum, any(text)):
		return mismatch(schema, path, fmt.Sprintf("must be one of %v, not %.80q", schema.Enum, text))
	}
	return checkBounds(schema, path, float64(utf8.RuneCountInString(text)), asFloat(schema.MinLength), asFloat(schema.MaxLength), " characters")
}

func checkBounds(schema *jsonschema.Schema, path string, n float64, low, high *float64, unit string) error {
	switch {
	case low != nil && n < *low:
		return mismatch(schema, path, fmt.Sprintf("must be at least %.0f%s", *low, unit))
	case high != nil && n > *high:
		return mismatch(schema, path, fmt.Sprintf("must be at most %.0f%s", *high, unit))
	}
	return nil
}

func mismatch(schema *jsonschema.Schema, path, problem string) error {
	if path == "" {
		path = "the arguments"
	}
	return errdefs.New(api.CodeInvalidArgument, "%s %s", path, problem).WithHint("%s", schema.Description)
}
