package op

import (
	"bytes"
	"encoding/json"
	"reflect"

	"github.com/mirage/mirage/pkg/internal/escape"
)

// Result is an operation's output, ready to present.
type Result struct {
	Value   json.RawMessage `json:"value"`
	Picture *Picture        `json:"picture,omitempty"`
}

// Picture is an encoded image.
type Picture struct {
	MIME string `json:"mime"`
	Data []byte `json:"data"`
}

// Attachment lets a picture travel beside the JSON of an output that embeds it.
type Attachment struct {
	Picture *Picture `json:"-"`
}

func (a *Attachment) attachment() *Attachment { return a }

func attachmentOf[Out any](out *Out) *Attachment {
	if holder, ok := any(out).(interface{ attachment() *Attachment }); ok {
		return holder.attachment()
	}
	return nil
}

// Pending stands in for the result of any call that goes on as a job.
type Pending struct {
	Job     string `json:"job,omitempty" desc:"Id to pass to job_get, when the work goes on or its output was cut."`
	Running bool   `json:"running,omitempty" desc:"True when the work has not finished. The result then comes from job_get."`
	Next    string `json:"next,omitempty" desc:"What to call next, when there is more to fetch."`
}

// NewResult encodes an output. Lists are never null, and shell output stays
// readable: <, > and & are not escaped.
func NewResult[Out any](out Out) (Result, error) {
	emptyNilSlices(reflect.ValueOf(&out).Elem())
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(out); err != nil {
		return Result{}, err
	}
	result := Result{Value: escape.JSON(bytes.TrimSpace(buffer.Bytes()))}
	if attachment := attachmentOf(&out); attachment != nil {
		result.Picture = attachment.Picture
	}
	return result, nil
}

func emptyNilSlices(value reflect.Value) {
	switch value.Kind() {
	case reflect.Pointer:
		emptyNilSlices(value.Elem())
	case reflect.Struct:
		for i := range value.NumField() {
			emptyNilSlices(value.Field(i))
		}
	case reflect.Slice:
		if value.Type().Elem().Kind() == reflect.Uint8 {
			return
		}
		if value.IsNil() && value.CanSet() {
			value.Set(reflect.MakeSlice(value.Type(), 0, 0))
		}
		for i := range value.Len() {
			emptyNilSlices(value.Index(i))
		}
	default:
	}
}
