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
func decode[Args any](schema *jsonschema.Schema, raw json.RawMessage) (Args, error) {
	var args Args
	if isAbsent(raw) {
		raw = json.RawMessage("{}")
	}
	normal, err := normalize(schema, "", raw)
	if err != nil {
		return args, err
	}
	if err := json.Unmarshal(normal, &args); err != nil {
		return args, errdefs.New(api.CodeInvalidArgument, "arguments: %w", err)
	}
	return args, nil
}

func isAbsent(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

// normalize checks one value against its schema, and returns it in the form that
// json.Unmarshal needs. path names the value in errors, and is empty for the arguments as a whole.
func normalize(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	switch schema.Type {
	case "object":
		return normalizeObject(schema, path, value)
	case "array":
		return normalizeArray(schema, path, value)
	case "string":
		return value, checkString(schema, path, value)
	case "boolean":
		if json.Unmarshal(value, new(bool)) != nil {
			return nil, invalidArgument(schema, path, "must be true or false")
		}
		return value, nil
	default:
		return normalizeNumber(schema, path, value)
	}
}

func normalizeObject(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	var members Members
	if json.Unmarshal(value, &members) != nil || members == nil {
		return nil, invalidArgument(schema, path, "must be an object")
	}
	if schema.Properties == nil {
		return value, nil // the schema takes any object
	}
	if path == "" {
		delete(members, schedulingArgument)
	}
	if err := refuseUnknown(schema, path, members); err != nil {
		return nil, err
	}
	for _, name := range schema.PropertyOrder {
		property := schema.Properties[name]
		required := slices.Contains(schema.Required, name)
		if !required && isPlaceholder(property, members[name]) {
			delete(members, name)
		}
		switch {
		case !isAbsent(members[name]):
			normal, err := normalize(property, MemberPath(path, name), members[name])
			if err != nil {
				return nil, err
			}
			members[name] = normal
		case property.Default != nil:
			members[name] = property.Default
		case required:
			return nil, invalidArgument(property, MemberPath(path, name), "is required")
		}
	}
	return json.Marshal(members)
}

func refuseUnknown(schema *jsonschema.Schema, path string, members Members) error {
	known := schema.PropertyOrder
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if schema.Properties[name] == nil {
			return errdefs.New(api.CodeInvalidArgument, "unknown argument %.80q", MemberPath(path, name)).
				WithHint("%sThe arguments are: %s.", suggest.Argument(name, known), strings.Join(known, ", "))
		}
	}
	return nil
}

func normalizeArray(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		return nil, invalidArgument(schema, path, "must be a list")
	}
	count := bounds{low: asFloat(schema.MinItems), high: asFloat(schema.MaxItems), unit: " items"}
	if err := count.check(schema, path, float64(len(items))); err != nil {
		return nil, err
	}
	for i, item := range items {
		normal, err := normalize(schema.Items, fmt.Sprintf("%s[%d]", path, i), item)
		if err != nil {
			return nil, err
		}
		items[i] = normal
	}
	return json.Marshal(items)
}

func normalizeNumber(schema *jsonschema.Schema, path string, value json.RawMessage) (json.RawMessage, error) {
	var number float64
	if json.Unmarshal(value, &number) != nil {
		return nil, invalidArgument(schema, path, "must be a number")
	}
	if schema.Type == "integer" && number != math.Trunc(number) {
		return nil, invalidArgument(schema, path, "must be a whole number")
	}
	allowed := bounds{low: schema.Minimum, high: schema.Maximum}
	if err := allowed.check(schema, path, number); err != nil {
		return nil, err
	}
	// json.Unmarshal takes neither 2.0 nor 2e3 for an integer, so write the plain digits.
	return strconv.AppendFloat(nil, number, 'f', -1, 64), nil
}

func checkString(schema *jsonschema.Schema, path string, value json.RawMessage) error {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return invalidArgument(schema, path, "must be a string")
	}
	switch {
	case schema.Pattern == api.NamePattern:
		return vm.CheckName(text)
	case schema.Pattern != "" && !regexp.MustCompile(schema.Pattern).MatchString(text):
		return invalidArgument(schema, path, fmt.Sprintf("must match %s, and %.80q does not", schema.Pattern, text))
	case schema.Enum != nil && !slices.Contains(schema.Enum, any(text)):
		return invalidArgument(schema, path, fmt.Sprintf("must be one of %v, not %.80q", schema.Enum, text))
	}
	length := bounds{low: asFloat(schema.MinLength), high: asFloat(schema.MaxLength), unit: " characters"}
	return length.check(schema, path, float64(utf8.RuneCountInString(text)))
}

// bounds limit a number, or the length of a text or list. A nil one is no limit.
type bounds struct {
	low, high *float64
	// unit follows the number in an error.
	unit string
}

func (b bounds) check(schema *jsonschema.Schema, path string, n float64) error {
	if b.low != nil && n < *b.low {
		return invalidArgument(schema, path, fmt.Sprintf("must be at least %.0f%s", *b.low, b.unit))
	}
	if b.high != nil && n > *b.high {
		return invalidArgument(schema, path, fmt.Sprintf("must be at most %.0f%s", *b.high, b.unit))
	}
	return nil
}

// toolName finds the name of a tool in a description.
var toolName = regexp.MustCompile(`\b(vm|file|job|image|snapshot|config)_[a-z]+`)

// invalidArgument returns the error for a value. The argument's description is the hint, unless
// it names a tool, which the caller may not have.
func invalidArgument(schema *jsonschema.Schema, path, problem string) error {
	if path == "" {
		path = "the arguments"
	}
	invalid := errdefs.New(api.CodeInvalidArgument, "%s %s", path, problem)
	if toolName.MatchString(schema.Description) {
		return invalid
	}
	return invalid.WithHint("%s", schema.Description)
}
