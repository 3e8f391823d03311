package op

import (
	"encoding/json"
	"strings"
)

// Members is a JSON object whose type is not known, such as the arguments of any operation.
type Members map[string]json.RawMessage

// EditObject returns a JSON object after a change to its members. It returns anything
// that is not an object as it is.
func EditObject(object json.RawMessage, change func(Members)) json.RawMessage {
	var members Members
	if json.Unmarshal(object, &members) != nil || members == nil {
		return object
	}
	change(members)
	return Encode(members)
}

// Encode is NewResult for plain data, which always encodes.
func Encode[T any](plainData T) json.RawMessage {
	result, _ := NewResult(plainData)
	return result.Value
}

// MemberPath returns the path of a member of the object at path, such as actions.text.
func MemberPath(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }
