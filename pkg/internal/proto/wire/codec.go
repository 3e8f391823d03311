package wire

import (
	"encoding/binary"
	"net/netip"
	"reflect"
	"time"
)

// The encoding is Mirage's own for two reasons. Arguments and file names are
// bytes, which JSON would mangle. And an emulated guest translates its code
// afresh after every restore, so the size of a codec is paid on every run.

// Marshal encodes the struct that message points to. Its fields are booleans,
// integers, strings, times, IP addresses and prefixes, and structs, slices and
// pointers of these. Any other is a mistake in the program, and panics.
func Marshal(message any) []byte {
	return appendFields(nil, reflect.ValueOf(message).Elem())
}

func appendFields(out []byte, v reflect.Value) []byte {
	for i := range v.NumField() {
		out = appendValue(out, v.Field(i))
	}
	return out
}

func appendValue(out []byte, v reflect.Value) []byte {
	kind := v.Kind()
	switch {
	case kind == reflect.Bool:
		return appendBool(out, v.Bool())
	case v.CanInt():
		return binary.AppendVarint(out, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(out, v.Uint())
	case kind == reflect.String:
		return appendSized(out, v.String())
	case kind == reflect.Struct:
		return appendSized(out, marshalStruct(v))
	case kind == reflect.Pointer && v.IsNil():
		return appendBool(out, false)
	case kind == reflect.Pointer:
		return appendValue(appendBool(out, true), v.Elem())
	case isBytes(v):
		return appendSized(out, v.Bytes())
	case kind == reflect.Slice:
		out = binary.AppendUvarint(out, uint64(v.Len()))
		for i := range v.Len() {
			out = appendValue(out, v.Index(i))
		}
		return out
	}
	panic("wire: cannot encode " + v.Type().String())
}

// instant is a time.Time in transit.
type instant struct{ Seconds, Nanoseconds int64 }

func marshalStruct(v reflect.Value) []byte {
	var data []byte
	switch value := v.Addr().Interface().(type) {
	case *time.Time:
		data = Marshal(&instant{Seconds: value.Unix(), Nanoseconds: int64(value.Nanosecond())})
	case *netip.Addr:
		data, _ = value.MarshalBinary() // It never fails.
	case *netip.Prefix:
		data, _ = value.MarshalBinary() // Nor does this.
	default:
		data = appendFields(nil, v)
	}
	return data
}

func appendBool(out []byte, set bool) []byte {
	if set {
		return append(out, 1)
	}
	return append(out, 0)
}

func appendSized[T string | []byte](out []byte, data T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(data))), data...)
}

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}
