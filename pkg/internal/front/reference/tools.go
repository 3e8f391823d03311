package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
)

func toolsOf(toolset op.Toolset) op.Catalog {
	return slices.DeleteFunc(ops.Catalog(), func(d op.Description) bool {
		return d.Facts().Toolset != toolset
	})
}

// toolsJSON is tools/list with every toolset, so that a review shows each change
// to what clients are told.
func toolsJSON() (string, error) {
	text, err := json.MarshalIndent(mcpserver.Tools(ops.Catalog(), mcpserver.AllToolsets()), "", "  ")
	return string(text) + "\n", err
}

func toolsPage() string {
	p := newPage("MCP tools", "[tools.json](tools.json) has the exact schemas, "+
		"and [../mcp.md](../mcp.md) says how to run the server. Any call that is "+
		"unfinished after about 50 s returns `job`, `running` and `next` in place of the fields below.")
	var index [][]string
	for _, toolset := range mcpserver.AllToolsets() {
		var links []string
		for _, operation := range toolsOf(toolset) {
			links = append(links, fmt.Sprintf("[`%s`](#%[1]s)", operation.Facts().Name))
		}
		byDefault := yesNo(slices.Contains(mcpserver.DefaultToolsets(), toolset))
		index = append(index, []string{code(string(toolset)), byDefault, strings.Join(links, " ")})
	}
	p.table(index, "Toolset", "By default", "Tools")
	for _, toolset := range mcpserver.AllToolsets() {
		for _, operation := range toolsOf(toolset) {
			p.tool(operation)
		}
	}
	return p.String()
}

func (p *page) tool(operation op.Description) {
	info := operation.Facts()
	p.block("## %s", info.Name)
	p.block("%s", prose(info.Description))
	p.block("Toolset `%s`. Effect `@%s`. Safe to repeat: %s.",
		info.Toolset, info.Effect, yesNo(info.Idempotent))
	p.table(fields("", mcpserver.ListedInput(operation)), "Argument", "Type", "Meaning")
	p.table(fields("", withoutPending(operation.OutputSchema())), "Result", "Type", "Meaning")
}

// withoutPending drops the fields that every result has only for the sake of jobs.
func withoutPending(output *jsonschema.Schema) *jsonschema.Schema {
	pending := op.Schema[api.Pending]()
	output.PropertyOrder = slices.DeleteFunc(output.PropertyOrder, func(name string) bool {
		shared := pending.Properties[name]
		return shared != nil && shared.Description == output.Properties[name].Description
	})
	return output
}

func fields(prefix string, object *jsonschema.Schema) (rows [][]string) {
	for _, name := range object.PropertyOrder {
		property := object.Properties[name]
		kind := typeOf(property)
		if slices.Contains(object.Required, name) && object.AdditionalProperties != nil {
			kind += ", required"
		}
		rows = append(rows, []string{code(prefix + name), kind, prose(property.Description)})
		rows = append(rows, fields(prefix+name+".", property)...)
		if property.Items != nil {
			rows = append(rows, fields(prefix+name+"[].", property.Items)...)
		}
	}
	return rows
}

func typeOf(schema *jsonschema.Schema) string {
	switch {
	case schema.Items != nil:
		return "list of " + typeOf(schema.Items)
	case schema.Enum != nil:
		values := make([]string, len(schema.Enum))
		for i, value := range schema.Enum {
			values[i] = code(fmt.Sprint(value))
		}
		return strings.Join(values, ", ")
	case schema.Minimum != nil && schema.Maximum != nil:
		return fmt.Sprintf("%s, %.0f to %.0f", schema.Type, *schema.Minimum, *schema.Maximum)
	}
	return schema.Type
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
