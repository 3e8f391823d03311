package mcpinstall

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/mirage/mirage/pkg/internal/state/tomledit"
)

// setTOML returns text with one value set, and all else as it was.
func setTOML(text []byte, s setting) ([]byte, error) {
	doc, err := tomledit.Parse(text)
	if err != nil {
		return nil, err
	}
	key := strings.Join(s.path, ".")
	old, _ := doc.Find(key)
	if s.isList && len(old.Spans) > 0 {
		items := make([]listItem, len(old.Spans))
		for i, span := range old.Spans {
			items[i] = listItem{word: old.Words[i], start: span.Start, end: span.End}
		}
		return setItems(text, items, s.words, tomledit.Quote), nil
	}
	literal := tomledit.List(s.words)
	if !s.isList {
		literal = tomledit.Quote(s.words[0])
	}
	text = doc.With(key, literal)
	_, err = tomledit.Parse(text) // With cannot add to an inline table.
	return text, err
}

// setJSON splices one value into JSON that may have comments and trailing commas.
func setJSON(text []byte, s setting) ([]byte, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}\n")
	}
	root, err := hujson.Parse(text)
	if err != nil {
		return nil, err
	}
	quoted := make([]string, len(s.words))
	for i, word := range s.words {
		quoted[i] = quoteJSON(word)
	}
	literal := strings.Join(quoted, ", ")
	if s.isList {
		literal = "[" + literal + "]"
	}

	node := &root
	for depth, key := range s.path {
		object, ok := node.Value.(*hujson.Object)
		if !ok {
			return nil, fmt.Errorf("what should hold %q is not an object", key)
		}
		if member := findMember(object, key); member != nil {
			node = member
			continue
		}
		if depth == len(s.path)-1 {
			return addMember(text, node, depth, quoteJSON(key)+": "+literal), nil
		}
		// Add the missing object, and start again, since the offsets have moved.
		return setJSON(addMember(text, node, depth, quoteJSON(key)+": {}"), s)
	}
	if list, ok := node.Value.(*hujson.Array); ok && s.isList && len(list.Elements) > 0 {
		items := make([]listItem, len(list.Elements))
		for i, element := range list.Elements {
			word, _ := element.Value.(hujson.Literal)
			items[i] = listItem{word: word.String(), start: element.StartOffset, end: element.EndOffset}
		}
		return setItems(text, items, s.words, quoteJSON), nil
	}
	return slices.Concat(text[:node.StartOffset], []byte(literal), text[node.EndOffset:]), nil
}

// findMember returns the last value of a key that is repeated, as the clients do.
func findMember(object *hujson.Object, key string) *hujson.Value {
	for i, member := range slices.Backward(object.Members) {
		if member.Name.Value.(hujson.Literal).String() == key {
			return &object.Members[i].Value
		}
	}
	return nil
}

// listItem is a string in a list, and where the text has it.
type listItem struct {
	word       string
	start, end int
}

// setItems changes only the items that differ, and adds the rest after the last, so
// that the comments and layout of the list stay. It never shortens a list.
func setItems(text []byte, items []listItem, words []string, quote func(string) string) []byte {
	var edited []byte
	done := 0
	for i, word := range words {
		switch {
		case i >= len(items):
			edited = append(edited, ", "+quote(word)...)
			continue
		case word == items[i].word:
			edited = append(edited, text[done:items[i].end]...)
		default:
			edited = append(edited, text[done:items[i].start]...)
			edited = append(edited, quote(word)...)
		}
		done = items[i].end
	}
	return append(edited, text[done:]...)
}

// addMember puts a member last in an object, in the file's own indentation.
func addMember(text []byte, node *hujson.Value, depth int, member string) []byte {
	newline, indent := layoutOf(text)
	closing := node.EndOffset - 1
	at := len(bytes.TrimRight(text[:closing], " \t\r\n"))
	added := newline + strings.Repeat(indent, depth+1) + member
	if !bytes.Contains(text[at:closing], []byte("\n")) {
		added += newline + strings.Repeat(indent, depth)
	}
	text = slices.Concat(text[:at], []byte(added), text[at:])

	members := node.Value.(*hujson.Object).Members
	if len(members) == 0 {
		return text
	}
	last := members[len(members)-1].Value
	hasTrailingComma := last.AfterExtra != nil
	if hasTrailingComma {
		return text
	}
	return slices.Insert(text, last.EndOffset, ',')
}

// layoutOf returns the line end and the unit of indentation that a JSON text uses.
func layoutOf(text []byte) (newline, indent string) {
	newline = "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		newline = "\r\n"
	}
	for line := range bytes.Lines(text) {
		rest := bytes.TrimLeft(line, " \t")
		if len(rest) < len(line) && bytes.HasPrefix(rest, []byte(`"`)) {
			return newline, string(line[:len(line)-len(rest)])
		}
	}
	return newline, "  "
}

func quoteJSON(word string) string {
	quoted, _ := json.Marshal(word) // a string always encodes
	return string(quoted)
}
