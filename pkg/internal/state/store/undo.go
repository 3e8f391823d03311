package store

import (
	"encoding/json"
	"reflect"
	"time"
)

// Try is Update for a change that can be refused, or may have to be taken back. undo restores
// what the change has set, and leaves alone what others have set since.
func (v *VM) Try(change func(*Record) error) (undo func() error, err error) {
	var before Record
	err = v.update(func(r *Record) error {
		if err := v.CheckTurn(); err != nil {
			return err
		}
		before = r.copy()
		return change(r)
	})
	if err != nil {
		return nil, err
	}
	after := v.copy()
	return func() error {
		// This also runs for a caller that has lost its turn.
		return v.update(func(r *Record) error {
			after.Status, before.Status = Status{}, Status{}
			restore(reflect.ValueOf(r).Elem(), reflect.ValueOf(before), reflect.ValueOf(after))
			return nil
		})
	}, nil
}

// copy returns the record as a reader of its file would have it, sharing no list with it.
func (r Record) copy() (copied Record) {
	encoded, _ := json.Marshal(r) // plain data always encodes
	_ = json.Unmarshal(encoded, &copied)
	return copied
}

// restore gives each field of now that is still as in after its value in before.
func restore(now, before, after reflect.Value) {
	if now.Kind() == reflect.Struct && now.Type() != reflect.TypeFor[time.Time]() {
		for i := range now.NumField() {
			restore(now.Field(i), before.Field(i), after.Field(i))
		}
		return
	}
	if reflect.DeepEqual(now.Interface(), after.Interface()) {
		now.Set(before)
	}
}
