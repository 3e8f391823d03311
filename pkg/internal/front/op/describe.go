package op

import (
	"encoding/json"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
)

// Describe returns the description of an operation with those arguments and that result.
func Describe[Args, Out any](facts Facts) Description {
	return &described[Args, Out]{facts: facts}
}

type described[Args, Out any] struct {
	facts Facts

	// These take reflection, so they are made when a call first needs them.
	once     sync.Once
	input    *jsonschema.Schema
	contents Contents
}

func (d *described[Args, Out]) inspectArgs() {
	d.input = Schema[Args]()
	d.contents = ContentsOf[Args]()
}

func (d *described[Args, Out]) Facts() Facts { return d.facts }

func (d *described[Args, Out]) InputSchema() *jsonschema.Schema {
	d.once.Do(d.inspectArgs)
	return d.input
}

func (d *described[Args, Out]) Contents() Contents {
	d.once.Do(d.inspectArgs)
	return d.contents
}

func (d *described[Args, Out]) OutputSchema() *jsonschema.Schema { return resultSchema[Out]() }

func (d *described[Args, Out]) ResultSchema() *jsonschema.Schema { return OpenSchema[Out]() }

func (d *described[Args, Out]) MayReturnPicture() bool { return attachmentOf(new(Out)) != nil }

func (d *described[Args, Out]) FleetView(json.RawMessage) (FleetView, error) {
	return FleetView{}, nil
}
