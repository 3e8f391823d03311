package op

import (
	"encoding/json"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// Description is an operation as the faces, the gate and a fleet see it.
type Description interface {
	Facts() Facts
	// InputSchema returns the schema of the arguments. Callers must not change it.
	InputSchema() *jsonschema.Schema
	// OutputSchema returns one schema for both the result and the api.Pending that may stand in for it.
	OutputSchema() *jsonschema.Schema
	// ResultSchema returns the schema of the result alone.
	ResultSchema() *jsonschema.Schema
	// Contents says what each text among the arguments is.
	Contents() Contents
	// MayReturnPicture reports whether the result embeds api.Attachment.
	MayReturnPicture() bool
	// FleetView reads the arguments as a host will, and fails if it needs them and they are wrong.
	FleetView(args json.RawMessage) (FleetView, error)
}

// Catalog is a list of operations.
type Catalog []Description

// Find returns the operation that has a name.
func (c Catalog) Find(name string) (Description, error) {
	var names []string
	for _, operation := range c {
		if operation.Facts().Name == name {
			return operation, nil
		}
		names = append(names, operation.Facts().Name)
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no operation %.80q", name).
		WithHint("%sSee the list of tools.", suggest.Name(name, names))
}
