package wire

import (
	"encoding/binary"
	"net/netip"
	"reflect"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// maxDecoded bounds the memory that the lists of one message may take.
const maxDecoded = 32 << 20

// Unmarshal decodes data into the zero struct that message points to. Fields
// that an older sender lacks stay zero, and those of a newer one are ignored.
func Unmarshal(data []byte, message any) error {
	d := decoder{data: data, budget: maxDecoded}
	d.fields(reflect.ValueOf(message).Elem())
	if d.failed {
		return errdefs.New(api.CodeCorrupt,
			"a message between the host and the guest's agent is malformed").
			WithHint(restartHint)
	}
	return nil
}

// decoder reads untrusted data. After a fault it yields only zeros.
type decoder struct {
	data []byte
	// budget is the memory that lists and pointers may still take.
	budget uint64
	failed bool
}

// require fails the decoding unless ok, which it returns.
func (d *decoder) require(ok bool) bool {
	if !ok {
		d.failed = true
		d.data = nil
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

// sized reads a length, and that many bytes.
func (d *decoder) sized() []byte {
	size := d.uvarint()
	if !d.require(size <= uint64(len(d.data))) || size == 0 {
		return nil
	}
	data := d.data[:size:size]
	d.data = d.data[size:]
	return data
}

// reserve takes count values of type t from the budget, before they are allocated. Each value
// needs at least one byte of data, so a larger count is a lie.
func (d *decoder) reserve(count uint64, t reflect.Type) bool {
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
	kind := v.Kind()
	switch {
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
		if d.uvarint() != 0 && d.reserve(1, v.Type().Elem()) {
			v.Set(reflect.New(v.Type().Elem()))
			d.value(v.Elem())
		}
	case isBytes(v):
		v.SetBytes(append([]byte(nil), d.sized()...))
	case kind == reflect.Slice:
		if count := d.uvarint(); count > 0 && d.reserve(count, v.Type().Elem()) {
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

// structure decodes a nested struct from its own bytes alone, so that it may have more or fewer
// fields than the sender's.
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
