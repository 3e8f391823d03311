package fleet

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// arguments are those that bear on the choice of a host, whatever the operation.
type arguments struct {
	Host, Name, Source, Image string
	NewName                   string `json:"new_name"`
	System, IPSW              string
	Count, CPUs               int
	MemoryMB                  int `json:"memory_mb"`
	Arch                      api.Arch
	Start                     bool

	// These name files, and would mean those of the host.
	Disk, ISO string
	CloudInit string   `json:"cloud_init"`
	Mounts    []string `json:"mounts"`
}

func (a arguments) namesFiles() bool {
	return a.Disk+a.ISO+a.CloudInit != "" || a.IPSW != "" && a.IPSW != "latest" || len(a.Mounts) > 0
}

// WithHostArgument adds the optional argument host to the tools, as a fleet's
// server offers them.
func WithHostArgument(operations []op.Description) []op.Description {
	for i, operation := range operations {
		if !strings.HasPrefix(operation.Describe().Name, "job_") {
			operations[i] = withHost{operation}
		}
	}
	return operations
}

type withHost struct{ op.Description }

func (w withHost) InputSchema() *jsonschema.Schema {
	schema := w.Description.InputSchema().CloneSchemas()
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	schema.Properties["host"] = &jsonschema.Schema{Type: "string", Description: "A host of the fleet, as results name it. Default: found by itself."}
	schema.PropertyOrder = append(slices.Clone(schema.PropertyOrder), "host")
	return schema
}

// members is a JSON object of whatever operation.
type members map[string]json.RawMessage

// editObject returns what is not an object as it is.
func editObject(object json.RawMessage, change func(members)) json.RawMessage {
	var m members
	if json.Unmarshal(object, &m) != nil || m == nil {
		return object
	}
	change(m)
	return encode(m)
}

func encode[T any](plainData T) json.RawMessage {
	result, _ := op.NewResult(plainData)
	return result.Value
}

// withoutHost returns arguments as a host takes them.
func withoutHost(args json.RawMessage) json.RawMessage {
	return editObject(args, func(m members) { delete(m, "host") })
}

// stamp names the host in a result, and in each VM that the result lists.
func stamp(result json.RawMessage, host string) json.RawMessage {
	return editObject(result, func(m members) {
		m["host"] = encode(host)
		var vms []json.RawMessage
		if json.Unmarshal(m["vms"], &vms) == nil {
			for i := range vms {
				vms[i] = stamp(vms[i], host)
			}
			m["vms"] = encode(vms)
		}
	})
}
