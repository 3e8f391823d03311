package fleet

import (
	"encoding/json"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// WithHostArgument adds the optional argument host to the tools, as a fleet's server offers
// them. The tools on jobs get none, since a job is always the front's.
func WithHostArgument(catalog op.Catalog) op.Catalog {
	catalog = slices.Clone(catalog)
	for i, operation := range catalog {
		if operation.Facts().Toolset != op.Jobs {
			catalog[i] = withHost{operation}
		}
	}
	return catalog
}

type withHost struct{ op.Description }

func (w withHost) InputSchema() *jsonschema.Schema {
	schema := w.Description.InputSchema().CloneSchemas()
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	schema.Properties["host"] = &jsonschema.Schema{
		Type:        "string",
		Description: "A host of the fleet, as results name it. Default: found by itself.",
	}
	schema.PropertyOrder = append(slices.Clone(schema.PropertyOrder), "host")
	return schema
}

// withoutHost returns arguments as a host takes them.
func withoutHost(args json.RawMessage) json.RawMessage {
	return op.EditObject(args, func(members op.Members) { delete(members, "host") })
}

// addHost names the host in a result, and in each VM that the result lists.
func addHost(result json.RawMessage, host string) json.RawMessage {
	return op.EditObject(result, func(members op.Members) {
		members["host"] = op.Encode(host)
		var vms []json.RawMessage
		if json.Unmarshal(members["vms"], &vms) == nil {
			for i := range vms {
				vms[i] = addHost(vms[i], host)
			}
			members["vms"] = op.Encode(vms)
		}
	})
}
