package mcpserver

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
)

func TestEveryListHasALimitThoughItMayNotBeListed(t *testing.T) {
	var visit func(path string, schema *jsonschema.Schema)
	visit = func(path string, schema *jsonschema.Schema) {
		if schema.Items != nil {
			if schema.MaxItems == nil {
				t.Errorf("%s is a list without a limit", path)
			}
			visit(path, schema.Items)
		}
		for name, property := range schema.Properties {
			visit(path+"."+name, property)
		}
	}
	for _, operation := range ops.Catalog() {
		if len(Tools(op.Catalog{operation}, AllToolsets())) > 0 {
			visit(operation.Facts().Name, operation.InputSchema())
		}
	}
}

func TestEnvironmentPattern(t *testing.T) {
	exec, err := ops.Find(api.VMExec.Name())
	check(t, err)
	for entry, valid := range map[string]bool{
		`A=`: true, `A==b=`: true, `A=two\nlines\n`: true,
		`A`: false, `=b`: false,
	} {
		_, err := op.Decode[api.ExecArgs](exec, json.RawMessage(`{"name":"a","env":["`+entry+`"]}`))
		if valid && err != nil || !valid && (err == nil || !strings.Contains(err.Error(), "env[0]")) {
			t.Errorf("%s: %v", entry, err)
		}
	}
}
