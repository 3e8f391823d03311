package wire

import (
	"encoding/binary"
	"net/netip"
	"reflect"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// The encoding is Mirage's own for two reasons. Arguments and file names are
// bytes, which JSON would mangle. And an emulated guest translates its code
// afresh after every restore, so the size of a codec is paid on every run.

// maxDecoded bounds the memory that the lists of one message may take.
const maxDecoded = 32 << 20

// Marshal encodes the struct that message points to. Its fields are booleans,
// integers, strings, times, IP addresses and prefixes, and structs, slices and
// pointers of these. Any other is a mistake in the program, and panics.
func Marshal(message any) []byte {
	return appendFields(nil, reflect.ValueOf(message).Elem())
}

// Unmarshal decodes data into the zero struct that message points to. Fields
// that an older sender lacks stay zero, and those of a newer one are ignored.
func Unmarshal(data []byte, message any) error {
	d := decoder{data: data, budget: maxDecoded}
	d.fields(reflect.ValueOf(message).Elem())
	if d.failed {
		return errdefs.New(api.CodeCorrupt, "a message between the host and the guest's agent is malformed").WithHint(restartHint)
	}
	return nil
}

func appendFields(out []byte, v reflect.Value) []byte {
	for i := range v.NumField() {
		out = appendValue(out, v.Field(i))
	}
	return out
}

func appendValue(out []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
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
		data = Marshal(&instant{value.Unix(), int64(value.Nanosecond())})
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

// decoder reads untrusted data. After a fault it yields only zeros.
type decoder struct {
	data   []byte
	budget uint64
	failed bool
}

func (d *decoder) require(ok bool) bool {
	if !ok {
		d.failed, d.data = true, nil
	}
	return ok
}

func (d *decoder) uvarint() uint64 {
	value, size := binary.Uvarint(d.data)
	if d.require(size > 0) {
		d.data = d.data[size:]
	}
	return value
}

func (d *decoder) sized() (data []byte) {
	if size := d.uvarint(); d.require(size <= uint64(len(d.data))) && size > 0 {
		data, d.data = d.data[:size:size], d.data[size:]
	}
	return data
}

// afford charges for count values of type t before they are allocated.
func (d *decoder) afford(count uint64, t reflect.Type) bool {
	cost := count * uint64(t.Size())
	if !d.require(count <= uint64(len(d.data)) && cost <= d.budget) {
		return false
	}
	d.budget -= cost
	return true
}

func (d *decoder) fields(v reflect.Value) {
	for i := 0; i < v.NumField() && len(d.data) > 0; i++ {
		d.value(v.Field(i))
	}
}

func (d *decoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(d.uvarint() != 0)
	case v.CanInt():
		zigzag := d.uvarint()
		v.SetInt(int64(zigzag>>1) ^ -int64(zigzag&1))
	case v.CanUint():
		v.SetUint(d.uvarint())
	case kind == reflect.String:
		v.SetString(string(d.sized()))
	case kind == reflect.Struct:
		d.structure(v)
	case kind == reflect.Pointer:
		if d.uvarint() != 0 && d.afford(1, v.Type().Elem()) {
			v.Set(reflect.New(v.Type().Elem()))
			d.value(v.Elem())
		}
	case isBytes(v):
		v.SetBytes(append([]byte(nil), d.sized()...))
	case kind == reflect.Slice:
		if count := d.uvarint(); count > 0 && d.afford(count, v.Type().Elem()) {
			v.Grow(int(count))
			v.SetLen(int(count))
			for i := range v.Len() {
				d.value(v.Index(i))
			}
		}
	default:
		panic("wire: cannot decode " + v.Type().String())
	}
}

func (d *decoder) structure(v reflect.Value) {
	inner := d.sized()
	rest := d.data
	d.data = inner
	switch value := v.Addr().Interface().(type) {
	case *time.Time:
		var at instant
		d.fields(reflect.ValueOf(&at).Elem())
		*value = time.Unix(at.Seconds, at.Nanoseconds).UTC()
	case *netip.Addr:
		d.require(value.UnmarshalBinary(inner) == nil)
	case *netip.Prefix:
		d.require(value.UnmarshalBinary(inner) == nil)
	default:
		d.fields(v)
	}
	if !d.failed {
		d.data = rest
	}
}
