package rest

import (
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// This file fits the tools' schemas to the generators of clients.

func reference(name string) *jsonschema.Schema {
	return &jsonschema.Schema{Ref: "#/components/schemas/" + name}
}

func anyObject() *jsonschema.Schema { return forGenerators(&jsonschema.Schema{Type: "object"}) }

func sharedSchemas() map[string]*jsonschema.Schema {
	failure := op.OpenSchema[api.Error]()
	for _, class := range api.ErrorClasses() {
		failure.Properties["code"].Enum = append(failure.Properties["code"].Enum, string(class.Code))
	}
	failure.Properties["hint"].Description = "The next thing to do."
	failure.Properties["retryable"].Description = "Whether the same call can succeed later."
	failure.Properties["approval"].Description = "With approval_required, the id for `mirage approve`."

	pending := op.OpenSchema[api.UndoablePending]()
	pending.Required = []string{"job", "running"}
	pending.Properties["running"].Enum = []any{true}

	output := op.OpenSchema[api.StreamOutput]()
	output.Properties["error"] = reference("Error")

	picture := op.OpenSchema[api.Picture]()
	picture.Properties["data"].ContentEncoding = "base64"

	return map[string]*jsonschema.Schema{
		"Error":        failure,
		"Pending":      pending,
		"Picture":      picture,
		"StreamInput":  op.Schema[api.StreamInput](),
		"StreamOutput": forGenerators(output),
	}
}

// argumentsSchema has the unlisted arguments too, since they cost a program nothing.
func argumentsSchema(tool op.Description) *jsonschema.Schema {
	return forGenerators(tool.InputSchema().CloneSchemas())
}

func resultSchema(tool op.Description) *jsonschema.Schema {
	schema := forGenerators(tool.ResultSchema())
	if tool.MayReturnPicture() {
		schema.Properties[pictureMember] = reference("Picture")
	}
	return schema
}

// forGenerators changes what a generator would misread, at any depth, and returns the schema.
func forGenerators(schema *jsonschema.Schema) *jsonschema.Schema {
	// A property with a default would be taken for one that is always there, also in a request.
	if schema.Default != nil && !strings.Contains(strings.ToLower(schema.Description), "default") {
		schema.Description += " Default " + string(schema.Default) + "."
	}
	schema.Default = nil
	// An object that names no properties would be taken for an empty one.
	if schema.Type == "object" && schema.Properties == nil {
		schema.AdditionalProperties = &jsonschema.Schema{} // encodes as true
	}
	if schema.Items != nil {
		forGenerators(schema.Items)
	}
	for _, property := range schema.Properties {
		forGenerators(property)
	}
	return schema
}
