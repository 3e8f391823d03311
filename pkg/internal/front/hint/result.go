package hint

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// ownWords are the members of results, at any depth, that hold Mirage's own words.
var ownWords = []string{"notices", "next", "error", "detail", "warning"}

// Result renders the notices and next steps of an encoded result. All its other bytes stay.
func (render Reader) Result(result json.RawMessage) json.RawMessage {
	for _, name := range ownWords {
		// A quote within a string has a backslash, so these can match only a member's name.
		result = render.members(result, []byte(`{"`+name+`":`))
		result = render.members(result, []byte(`,"`+name+`":`))
	}
	return result
}

// members renders each value that follows key.
func (render Reader) members(result, key []byte) []byte {
	var done []byte
	for {
		before, rest, found := bytes.Cut(result, key)
		var value json.RawMessage
		if !found || json.NewDecoder(bytes.NewReader(rest)).Decode(&value) != nil {
			break
		}
		done = append(done, before...)
		done = append(done, key...)
		done = append(done, render.value(value)...)
		result = bytes.TrimSpace(rest)[len(value):]
	}
	if done == nil {
		return result
	}
	return slices.Concat(done, result)
}

// value renders a text or a list of texts, and returns anything else as it is.
func (render Reader) value(value json.RawMessage) json.RawMessage {
	var text string
	var texts []string
	switch {
	case value[0] == '"' && json.Unmarshal(value, &text) == nil:
		return op.Encode(render(text))
	case value[0] == '[' && json.Unmarshal(value, &texts) == nil:
		for i := range texts {
			texts[i] = render(texts[i])
		}
		return op.Encode(texts)
	}
	return value
}
