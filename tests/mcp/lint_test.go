package mcp

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// The budgets that fit every known client.
const (
	maxDefaultTools = 36
	maxDefaultBytes = 48_000
	maxSchemaBytes  = 5_000
	maxInstructions = 2_000
	// maxListedLength keeps the grammar that llama.cpp makes of a schema within its limit.
	maxListedLength = 999
)

type tool struct {
	Name, Title, Description  string
	InputSchema, OutputSchema json.RawMessage
	Annotations               struct{ ReadOnlyHint, DestructiveHint, IdempotentHint, OpenWorldHint *bool }
}

// schema has all of JSON Schema that every model provider accepts. Decoding fails
// on any other keyword, and on a type that is a list.
type schema struct {
	Type, Description, Pattern, Format       string
	Properties                               map[string]*schema
	Required, Enum                           []string
	Items                                    *schema
	AdditionalProperties                     *bool
	Minimum, Maximum                         *float64
	MinLength, MaxLength, MinItems, MaxItems *int
	Default                                  json.RawMessage
}

func parseSchema(t *testing.T, text json.RawMessage) *schema {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.DisallowUnknownFields()
	var s schema
	if err := decoder.Decode(&s); err != nil || s.Type != "object" {
		t.Fatalf("not a portable schema of an object: %v in %.200s", err, text)
	}
	return &s
}

// each visits every property, however deep.
func (s *schema) each(visit func(name string, property *schema)) {
	for name, property := range s.Properties {
		visit(name, property)
		property.each(visit)
	}
	if s.Items != nil {
		s.Items.each(visit)
	}
}

func (s *schema) hasLoosePattern() bool {
	if s.Items != nil {
		return s.Items.hasLoosePattern()
	}
	anchored := strings.HasPrefix(s.Pattern, "^") && strings.HasSuffix(s.Pattern, "$")
	return s.Pattern != "" && !anchored
}

func (s *schema) hasLargeLength() bool {
	for _, bound := range []*int{s.MaxLength, s.MaxItems} {
		if bound != nil && *bound > maxListedLength {
			return true
		}
	}
	return s.Items != nil && s.Items.hasLargeLength()
}

func listTools(t *testing.T, server *rig.Server) []tool {
	t.Helper()
	return rig.Decode[struct{ Tools []tool }](t, server.Request("tools/list", "{}")).Tools
}

func namesOf(tools []tool) (names []string) {
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names
}

func TestDefaultListFitsItsBudget(t *testing.T) {
	tools := listTools(t, rig.New(t).MCP(t.TempDir()))
	size := 0
	for _, tool := range tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.InputSchema)
	}
	t.Logf("%d tools, %d bytes", len(tools), size)
	if len(tools) > maxDefaultTools || size > maxDefaultBytes {
		t.Errorf("the limits are %d tools and %d bytes", maxDefaultTools, maxDefaultBytes)
	}
}

func TestListMatchesTheReference(t *testing.T) {
	golden, err := os.ReadFile(filepath.Join(rig.Checkout(), "docs/reference/tools.json"))
	if err != nil {
		t.Fatal(err)
	}
	reply := rig.New(t).MCP(t.TempDir(), "--toolsets", "all").Request("tools/list", "{}")
	served := rig.Decode[struct{ Tools any }](t, reply).Tools
	if !reflect.DeepEqual(served, rig.Decode[any](t, golden)) {
		t.Error("tools/list differs from docs/reference/tools.json: run `make generate`")
	}
}

var (
	toolName     = regexp.MustCompile(`^(vm|job|file|image|volume|snapshot|host|config)_[a-z_]{2,24}$`)
	argumentName = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	mention      = regexp.MustCompile(`\b(vm|job|file|image|volume|snapshot|host|config)_[a-z]+\b`)
	// A quantity has its unit in its name, and a VM is always the argument "name".
	vagueName  = regexp.MustCompile(`^(timeout|wait|ttl|idle|memory|size|duration|vm|vm_name|id)$`)
	secretName = regexp.MustCompile(`password|token|api_?key|credential|^secret$`)
)

func TestToolDesign(t *testing.T) {
	server := rig.New(t).MCP(t.TempDir(), "--toolsets", "all")
	tools := listTools(t, server)
	known := namesOf(tools)
	toolsWithTitle := map[string]int{}
	for _, tool := range tools {
		toolsWithTitle[tool.Title]++
		for _, text := range []json.RawMessage{tool.InputSchema, tool.OutputSchema} {
			if text != nil {
				parseSchema(t, text).each(func(name string, _ *schema) { known = append(known, name) })
			}
		}
	}
	checkMentions := func(t *testing.T, text string) {
		t.Helper()
		for _, word := range mention.FindAllString(text, -1) {
			if !slices.Contains(known, word) {
				t.Errorf("%s is mentioned, and is no tool or field", word)
			}
		}
	}

	// The instructions are longest when toolsets are left out.
	greeting := rig.New(t).MCP(t.TempDir(), "--toolsets", "jobs").Request("initialize",
		`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"lint","version":"1"}}`)
	instructions := rig.Decode[struct{ Instructions string }](t, greeting).Instructions
	checkMentions(t, instructions)
	if !strings.Contains(instructions, "vm_run") ||
		!strings.Contains(instructions, "vm, files, desktop, manage, images") || len(instructions) > maxInstructions {
		t.Errorf("the instructions have %d bytes: %s", len(instructions), instructions)
	}
	for _, tool := range tools {
		t.Run(tool.Name, func(t *testing.T) {
			if !toolName.MatchString(tool.Name) || tool.Title == "" || toolsWithTitle[tool.Title] > 1 {
				t.Error("it needs a name of the form NOUN_VERB and a title of its own")
			}
			if length := len(tool.Description); length < 150 || length > 1000 {
				t.Errorf("its description has %d characters, not 150 to 1000", length)
			}
			isAnother := func(word string) bool { return word != tool.Name }
			if !slices.ContainsFunc(mention.FindAllString(tool.Description, -1), isAnother) {
				t.Error("its description should place it beside another tool")
			}
			checkMentions(t, tool.Description+string(tool.InputSchema)+string(tool.OutputSchema))
			lintHints(t, tool)
			lintInput(t, tool)
			lintOutput(t, tool)
		})
	}
}

var (
	// onlyAdd are the tools that change something, but never replace or end anything.
	onlyAdd = []string{
		"vm_create", "vm_clone", "vm_import", "vm_snapshot", "snapshot_rename",
		"vm_pause", "vm_resume", "vm_suspend", "volume_create",
	}
	deletes = regexp.MustCompile(`_(delete|purge|prune|revert|push|copy)$`)
)

func lintHints(t *testing.T, tool tool) {
	t.Helper()
	hints := tool.Annotations
	switch {
	case hints.ReadOnlyHint == nil || hints.DestructiveHint == nil ||
		hints.IdempotentHint == nil || hints.OpenWorldHint == nil:
		t.Error("it lacks one of the four hints")
	case *hints.ReadOnlyHint && *hints.DestructiveHint:
		t.Error("it is both read-only and destructive")
	case !*hints.ReadOnlyHint && *hints.DestructiveHint == slices.Contains(onlyAdd, tool.Name):
		t.Error("it must either be marked destructive or be listed in onlyAdd")
	case deletes.MatchString(tool.Name) && parseSchema(t, tool.InputSchema).Properties["dry_run"] == nil:
		t.Error("it deletes or replaces data, and has no dry_run")
	}
}

func lintInput(t *testing.T, tool tool) {
	t.Helper()
	input := parseSchema(t, tool.InputSchema)
	if len(tool.InputSchema) > maxSchemaBytes {
		t.Errorf("its input schema has %d bytes, and some clients strip those over %d",
			len(tool.InputSchema), maxSchemaBytes)
	}
	if input.AdditionalProperties == nil || *input.AdditionalProperties {
		t.Error("it accepts unknown arguments")
	}
	if strings.HasSuffix(tool.Name, "_list") &&
		(input.Properties["limit"] == nil || input.Properties["cursor"] == nil) {
		t.Error("a list takes limit and cursor")
	}
	input.each(func(name string, s *schema) {
		isVague := vagueName.MatchString(name) && s.Type != "boolean"
		isNumber := s.Type == "integer" || s.Type == "number"
		isName := name == "name" || name == "new_name"
		statesDefault := strings.Contains(s.Description, strings.Trim(string(s.Default), `"`))
		for problem, has := range map[string]bool{
			"is not snake_case, or lacks its unit":   !argumentName.MatchString(name) || isVague,
			"looks like a secret":                    secretName.MatchString(name),
			"needs a description":                    s.Description == "",
			"is a number without bounds":             isNumber && (s.Minimum == nil || s.Maximum == nil),
			"is a name without a pattern and length": isName && (s.Pattern == "" || s.MaxLength == nil),
			"is a list without items":                s.Type == "array" && s.Items == nil,
			"has a pattern without ^ and $":          s.hasLoosePattern(),
			"lists a length that llama.cpp refuses":  s.hasLargeLength(),
			"has a format that some models refuse":   s.Format != "" && s.Format != "date-time",
			"does not state its default in words":    s.Default != nil && !statesDefault,
		} {
			if has {
				t.Errorf("the argument %s %s", name, problem)
			}
		}
	})
}

func lintOutput(t *testing.T, tool tool) {
	t.Helper()
	// Some clients lose an image that comes beside structured content.
	returnsImage := slices.Contains([]string{"vm_screenshot", "vm_input", "file_read"}, tool.Name)
	if (tool.OutputSchema == nil) != returnsImage {
		t.Fatal("exactly the tools that return no image have an output schema")
	}
	if !returnsImage {
		parseSchema(t, tool.OutputSchema).each(func(name string, s *schema) {
			if s.Description == "" {
				t.Errorf("the result's %s has no description", name)
			}
		})
	}
}
