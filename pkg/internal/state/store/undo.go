package store

import (
	"encoding/json"
	"reflect"
	"time"
)

// UpdateWithUndo is Update for a change that can be refused, or may have to be taken back. undo restores
// what the change has set, and leaves alone what others have set since.
func (v *VM) UpdateWithUndo(change func(*Record) error) (undo func() error, err error) {
	var before Record
	err = v.update(func(r *Record) error {
		if err := v.CheckTurn(); err != nil {
			return err
		}
		before = r.deepCopy()
		return change(r)
	})
	if err != nil {
		return nil, err
	}
	after := v.deepCopy()
	// The status is the supervisor's, so an undo leaves it alone.
	before.Status = Status{}
	after.Status = Status{}
	return func() error {
		// There is no check of the turn: a caller that has lost it must still take its change back.
		return v.update(func(r *Record) error {
			restore(reflect.ValueOf(r).Elem(), reflect.ValueOf(before), reflect.ValueOf(after))
			return nil
		})
	}, nil
}

// deepCopy returns the record as a reader of its file would have it, sharing no list with it.
func (r Record) deepCopy() (copied Record) {
	encoded, _ := json.Marshal(r) // plain data always encodes
	_ = json.Unmarshal(encoded, &copied)
	return copied
}

// restore sets each field of now back to its value in before, if it still has its value in after.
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
