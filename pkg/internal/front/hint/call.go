package hint

import (
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// groups are the commands whose next word names a subcommand.
var groups = []string{
	"alias", "autostart", "config", "file", "fleet", "image", "job", "mcp", "secret", "snapshots", "volume",
}

// argument is one of a tool's, with the values that a command line gives it.
type argument struct {
	name   string
	values []string
	isList bool
}

func (a argument) String() string {
	switch {
	case len(a.values) == 0:
		return a.name
	case a.isList:
		return a.name + ": [" + strings.Join(a.values, ", ") + "]"
	default:
		return a.name + ": " + strings.Join(a.values, " ")
	}
}

// asArgument renders a flag, which may be repeated, as its argument.
func asArgument(m mention, operations op.Catalog) string {
	isFlag := func(word string) bool { return word == m.words[0] }
	values := slices.DeleteFunc(slices.Clone(m.words), isFlag)
	takesList := func(operation op.Description) bool {
		return isList(operation.InputSchema().Properties[m.name])
	}
	list := len(values) > 0 && slices.ContainsFunc(operations, takesList)
	return argument{name: m.name, values: values, isList: list}.String()
}

// asCall renders a command as its tool, with the arguments that its words stand for.
func asCall(m mention, tool op.Description) string {
	arguments, _ := readCommand(m.words, tool.InputSchema())
	order := tool.InputSchema().PropertyOrder
	slices.SortFunc(arguments, func(a, b argument) int {
		return slices.Index(order, a.name) - slices.Index(order, b.name)
	})
	var parts []string
	for _, a := range arguments {
		parts = append(parts, a.String())
	}
	for given := range strings.SplitSeq(strings.ReplaceAll(m.with, " and ", ", "), ", ") {
		name, _, _ := strings.Cut(given, ":")
		isKnown := slices.ContainsFunc(arguments, func(a argument) bool { return a.name == name })
		if given != "" && !isKnown {
			parts = append(parts, given)
		}
	}
	if len(parts) == 0 {
		return m.name
	}
	return m.name + " (" + strings.Join(parts, ", ") + ")"
}

// readCommand returns the arguments that a command's words stand for, and the words that
// stand for none. Plain words fill the tool's first arguments, in their order.
func readCommand(words []string, schema *jsonschema.Schema) (arguments []argument, unread []string) {
	add := func(name string, values ...string) {
		i := slices.IndexFunc(arguments, func(a argument) bool { return a.name == name })
		if i < 0 {
			arguments = append(arguments, argument{name, values, isList(schema.Properties[name])})
			return
		}
		arguments[i].values = append(arguments[i].values, values...)
	}
	positions := schema.PropertyOrder
	words = afterPath(words)
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		if word == "--" && schema.Properties["command"] != nil {
			add("command", words...)
			break
		}
		if !strings.HasPrefix(word, "-") {
			if len(positions) == 0 || !takesWord(schema.Properties[positions[0]], word) {
				unread = append(unread, word)
				positions = nil
				continue
			}
			add(positions[0], word)
			if !isList(schema.Properties[positions[0]]) {
				positions = positions[1:]
			}
			continue
		}

		flag, value, hasValue := strings.Cut(word, "=")
		name := argumentOf(flag, schema)
		switch {
		case name == "":
			unread = append(unread, word)
			positions = nil // the next word may be this flag's value
		case hasValue:
			add(name, value)
		case schema.Properties[name].Type == "boolean":
			add(name, "true")
		case len(words) > 0 && !strings.HasPrefix(words[0], "--"):
			add(name, words[0])
			words = words[1:]
		default:
			add(name)
		}
	}
	return arguments, unread
}

// afterPath drops the words that name the command.
func afterPath(words []string) []string {
	if len(words) > 1 && slices.Contains(groups, words[0]) {
		return words[2:]
	}
	return words[min(1, len(words)):]
}

// argumentOf returns the argument that a flag stands for, or "".
func argumentOf(flag string, schema *jsonschema.Schema) string {
	for _, name := range argumentsFor(flag) {
		if schema.Properties[name] != nil {
			return name
		}
	}
	return ""
}

// takesWord reports whether a plain word can be the value of an argument. It cannot be one of
// a few choices, nor a name if it is VM:PATH or VM@SNAPSHOT.
func takesWord(schema *jsonschema.Schema, word string) bool {
	if isList(schema) {
		schema = schema.Items
	}
	isCompound := schema.Pattern != "" && strings.ContainsAny(word, ":@")
	return schema.Type == "string" && schema.Enum == nil && !isCompound
}

func isList(schema *jsonschema.Schema) bool { return schema != nil && schema.Type == "array" }
