package op

import (
	"bytes"
	"encoding/json"
	"reflect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
)

// Result is an operation's output, ready to present.
type Result struct {
	Value   json.RawMessage
	Picture *api.Picture
	// Written is what an api.HostWriter has reported. It stays in the process that ran the call.
	Written []string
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
	if writer, ok := any(out).(api.HostWriter); ok {
		result.Written = writer.HostFilesWritten()
	}
	return result, nil
}

// attachmentOf returns the attachment that an output embeds, or nil.
func attachmentOf[Out any](out *Out) *api.Attachment {
	if holder, ok := any(out).(interface{ Attached() *api.Attachment }); ok {
		return holder.Attached()
	}
	return nil
}

// emptyNilSlices replaces each nil slice in a value with an empty one, which encodes as [].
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
