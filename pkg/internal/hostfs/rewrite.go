package hostfs

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
)

// RewriteJSON is WriteJSON for a record that was read from path, under a lock that the caller
// still holds. The fields there that T lacks stay, since a newer Mirage may have written them.
func RewriteJSON[T any](path string, record T) error {
	data, err := encodeOver(path, record)
	if err != nil {
		return err
	}
	return WriteFile(path, data)
}

// RewriteJSONWithoutSync is RewriteJSON with the guarantees of ReplaceWithoutSync.
func RewriteJSONWithoutSync[T any](path string, record T) error {
	data, err := encodeOver(path, record)
	if err != nil {
		return err
	}
	return ReplaceWithoutSync(path, data)
}

// encodeOver encodes a record, with the fields that only the file at path has.
func encodeOver[T any](path string, record T) ([]byte, error) {
	encoded, err := json.Marshal(record)
	if err != nil {
		return nil, err
	}
	// A file that is missing or damaged has nothing to keep.
	var earlier T
	if stored, err := os.ReadFile(path); err == nil && json.Unmarshal(stored, &earlier) == nil {
		known, err := json.Marshal(earlier)
		if err != nil {
			return nil, err
		}
		encoded = keepUnknown(stored, known, encoded)
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, encoded, "", "  "); err != nil {
		return nil, err
	}
	return append(indented.Bytes(), '\n'), nil
}

// keepUnknown adds to a changed value the fields that this program does not know. stored is
// the value on the disk, and known is that value without those fields. Unknown fields inside
// something that the change has removed are removed with it.
func keepUnknown(stored, known, changed json.RawMessage) json.RawMessage {
	var compact bytes.Buffer
	if json.Compact(&compact, stored) != nil || bytes.Equal(compact.Bytes(), known) {
		return changed
	}
	switch {
	case compact.Bytes()[0] == '{' && changed[0] == '{':
		return keepUnknownFields(stored, known, changed)
	case compact.Bytes()[0] == '[' && changed[0] == '[':
		return keepUnknownInList(stored, known, changed)
	}
	return changed
}

func keepUnknownFields(stored, known, changed json.RawMessage) json.RawMessage {
	type object = map[string]json.RawMessage
	knownFields := decodeOrZero[object](known)
	fields := decodeOrZero[object](changed)
	for name, value := range decodeOrZero[object](stored) {
		if now, isSet := fields[name]; isSet {
			fields[name] = keepUnknown(value, knownFields[name], now)
		} else if _, isKnown := knownFields[name]; !isKnown {
			fields[name] = value
		}
	}
	merged, _ := json.Marshal(fields) // its parts are JSON already
	return merged
}

// keepUnknownInList recognizes the items that have not changed, wherever they now are.
func keepUnknownInList(stored, known, changed json.RawMessage) json.RawMessage {
	type list = []json.RawMessage
	storedItems := decodeOrZero[list](stored)
	knownItems := decodeOrZero[list](known)
	items := decodeOrZero[list](changed)
	for i, item := range items {
		at := slices.IndexFunc(knownItems, func(other json.RawMessage) bool {
			return bytes.Equal(item, other)
		})
		if at >= 0 && at < len(storedItems) {
			items[i] = storedItems[at]
			knownItems[at] = nil // An equal item further on must find another match.
		}
	}
	merged, _ := json.Marshal(items) // its parts are JSON already
	return merged
}

// decodeOrZero returns the zero value for what is absent, or of another kind.
func decodeOrZero[T any](data json.RawMessage) (value T) {
	_ = json.Unmarshal(data, &value)
	return value
}
