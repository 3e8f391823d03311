package op

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
)

// Schema derives a schema from a struct, in the subset that every MCP client
// and model provider accepts: one type a property, no references, no unions.
// The comment of package api lists the tags.
func Schema[T any]() *jsonschema.Schema { return schemaOf(reflect.TypeFor[T]()) }

// OpenSchema is Schema for what Mirage sends. It allows unknown fields, so that a release can add some.
func OpenSchema[T any]() *jsonschema.Schema {
	schema := Schema[T]()
	allowUnknown(schema)
	return schema
}

// resultSchema returns the schema of a result. A call that became a job answers with
// api.Pending instead, so the schema has those fields too and requires none. It also allows
// unknown fields, so that a release can add some.
func resultSchema[Out any]() *jsonschema.Schema {
	schema := Schema[Out]()
	pending := Schema[api.Pending]()
	for _, name := range pending.PropertyOrder {
		if schema.Properties[name] == nil {
			schema.Properties[name] = pending.Properties[name]
			schema.PropertyOrder = append(schema.PropertyOrder, name)
		}
	}
	schema.Required = nil
	allowUnknown(schema)
	return schema
}

func allowUnknown(schema *jsonschema.Schema) {
	schema.AdditionalProperties = nil
	if schema.Items != nil {
		allowUnknown(schema.Items)
	}
	for _, property := range schema.Properties {
		allowUnknown(property)
	}
}

func schemaOf(t reflect.Type) *jsonschema.Schema {
	switch {
	case t == reflect.TypeFor[time.Time]():
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[json.RawMessage](), t == reflect.TypeFor[map[string]string]():
		return &jsonschema.Schema{Type: "object"}
	case t == reflect.TypeFor[[]byte](), t.Kind() == reflect.String:
		return &jsonschema.Schema{Type: "string"}
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Kind() == reflect.Bool:
		return &jsonschema.Schema{Type: "boolean"}
	case t.Kind() >= reflect.Int && t.Kind() <= reflect.Uint64:
		return &jsonschema.Schema{Type: "integer"}
	case t.Kind() == reflect.Float64:
		return &jsonschema.Schema{Type: "number"}
	case t.Kind() == reflect.Slice:
		return &jsonschema.Schema{Type: "array", Items: schemaOf(t.Elem())}
	case t.Kind() == reflect.Struct:
		return objectSchema(t)
	}
	panic(fmt.Sprintf("op: %v has no portable schema", t))
}

func objectSchema(t reflect.Type) *jsonschema.Schema {
	schema := &jsonschema.Schema{
		Type:                 "object",
		Properties:           map[string]*jsonschema.Schema{},
		AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}}, // encodes as false
	}
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		schema.Properties[name] = fieldSchema(field)
		schema.PropertyOrder = append(schema.PropertyOrder, name)
		if !strings.Contains(options, "omit") {
			schema.Required = append(schema.Required, name)
		}
	}
	return schema
}

// fieldSchema returns the schema of a field's type, with what the field's tags add.
func fieldSchema(field reflect.StructField) *jsonschema.Schema {
	schema := schemaOf(field.Type)
	schema.Description = field.Tag.Get("desc")
	setBounds(schema, intTag(field, "min"), intTag(field, "max"))
	if schema.Type == "array" {
		setAllowedValues(schema.Items, field.Tag)
	} else {
		setAllowedValues(schema, field.Tag)
	}
	if value, ok := field.Tag.Lookup("default"); ok {
		if schema.Type == "string" {
			value = strconv.Quote(value)
		}
		schema.Default = json.RawMessage(value)
	}
	return schema
}

// setBounds limits the length of a list or a text, or the value of a number.
func setBounds(schema *jsonschema.Schema, low, high *int) {
	switch schema.Type {
	case "array":
		schema.MinItems = low
		schema.MaxItems = high
	case "string":
		schema.MinLength = low
		schema.MaxLength = high
	default:
		schema.Minimum = asFloat(low)
		schema.Maximum = asFloat(high)
	}
}

// setAllowedValues applies the tags pattern and enum.
func setAllowedValues(schema *jsonschema.Schema, tag reflect.StructTag) {
	const maxNameLength = 63
	schema.Pattern = tag.Get("pattern")
	if schema.Pattern == "name" {
		schema.Pattern = api.NamePattern
		schema.MaxLength = new(maxNameLength)
	}
	if values, ok := tag.Lookup("enum"); ok {
		for value := range strings.SplitSeq(values, ",") {
			schema.Enum = append(schema.Enum, value)
		}
	}
}

// intTag returns nil if the field has no such tag.
func intTag(field reflect.StructField, key string) *int {
	text, ok := field.Tag.Lookup(key)
	if !ok {
		return nil
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		panic(fmt.Sprintf("op: tag %s of %s: %v", key, field.Name, err))
	}
	return &n
}

func asFloat(n *int) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n))
}
