package store

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Several versions of Mirage can use one home: a supervisor or an MCP server outlives an
// upgrade. An older one would pass over a newer field of a Record, or erase it. So each field
// that the first release lacked has a tag such as since:"1", with its revision: the number of
// releases that came before it. The tag covers all the fields under it. Two rules follow:
//
//   - A kept VM's record has the lowest format that covers the fields in use, so older
//     fronts refuse it.
//   - A field is not set while a supervisor that lacks it runs the VM.

// addedFields are the fields of a Record that have the tag, in order of path. Finding them
// takes a few tens of microseconds, once. Reading a record does not use them.
var addedFields = findAddedFields(reflect.TypeFor[Record]())

// RecordRevision is the revision of this program's newest field.
var RecordRevision = newestRevision(addedFields)

// newestRecordFormat is the highest format of a vm.json that this program reads.
var newestRecordFormat = format + RecordRevision

// addedField is a field that the first release lacked.
type addedField struct {
	// path is made of JSON names, as in config.mounts.writable.
	path     string
	revision int
	// index has the number of the field to follow in each struct on the way.
	index []int
}

func findAddedFields(record reflect.Type) []addedField {
	fields := addedFieldsUnder(record, addedField{})
	slices.SortFunc(fields, func(a, b addedField) int { return strings.Compare(a.path, b.path) })
	return fields
}

// addedFieldsUnder searches the type t, which the field parent has.
func addedFieldsUnder(t reflect.Type, parent addedField) (found []addedField) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	// A status is written only by its own supervisor, and ends with it.
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[Status]() {
		return nil
	}
	for i := range t.NumField() {
		field := t.Field(i)
		if !field.IsExported() {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",") // an embedded struct has none
		child := addedField{
			path:  strings.Trim(parent.path+"."+name, "."),
			index: append(slices.Clone(parent.index), i),
		}
		if since, isTagged := field.Tag.Lookup("since"); isTagged {
			child.revision, _ = strconv.Atoi(since) // a test checks every tag
			found = append(found, child)
		}
		found = append(found, addedFieldsUnder(field.Type, child)...)
	}
	return found
}

func newestRevision(fields []addedField) int {
	newest := 0
	for _, field := range fields {
		newest = max(newest, field.revision)
	}
	return newest
}

// isSetIn reports whether the record's JSON has the field.
func (f addedField) isSetIn(r *Record) bool { return isSet(reflect.ValueOf(r), f.index) }

// isSet follows index down from value, through pointers and through every item of a list.
func isSet(value reflect.Value, index []int) bool {
	if len(index) == 0 {
		if value.Kind() == reflect.Slice || value.Kind() == reflect.Map {
			return value.Len() > 0
		}
		return !value.IsZero()
	}
	switch value.Kind() {
	case reflect.Pointer:
		return !value.IsNil() && isSet(value.Elem(), index)
	case reflect.Slice:
		for i := range value.Len() {
			if isSet(value.Index(i), index) {
				return true
			}
		}
		return false
	default:
		return isSet(value.Field(index[0]), index[1:])
	}
}

// HasOlderSupervisor reports whether the VM is run by a supervisor that would pass
// over some of a record's fields.
func (r Record) HasOlderSupervisor() bool {
	return r.Status.State.Live() && r.Status.Revision < RecordRevision
}

// neededFormat is the lowest format whose readers know every field that the record uses.
func (r Record) neededFormat() int {
	revision := 0
	for _, field := range addedFields {
		if field.isSetIn(&r) {
			revision = max(revision, field.revision)
		}
	}
	return format + revision
}

// checkSupervisorKnows refuses a record that has gained a field which the VM's supervisor lacks.
func (r Record) checkSupervisorKnows(before Record) error {
	for _, field := range addedFields {
		isGained := field.isSetIn(&r) && !field.isSetIn(&before)
		if isGained && field.revision > r.Status.Revision {
			return errdefs.New(api.CodeWrongState, "%s was started by an older Mirage, which would erase %s",
				r.Name, field.path).
				WithHint("Restart it first, or keep its processes with `mirage suspend %[1]s` (vm_suspend) and "+
					"`mirage start %[1]s` (vm_start). Nothing was changed.", r.Name)
		}
	}
	return nil
}
