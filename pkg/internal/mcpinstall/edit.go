package mcpinstall

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/mirage/mirage/pkg/internal/tomledit"
)

func setTOML(text []byte, s setting) ([]byte, error) {
	doc, err := tomledit.Parse(text)
	if err != nil {
		return nil, err
	}
	literal := tomledit.List(s.words)
	if !s.isList {
		literal = tomledit.Quote(s.words[0])
	}
	text = doc.With(strings.Join(s.path, "."), literal)
	_, err = tomledit.Parse(text)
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
		i := slices.IndexFunc(object.Members, func(m hujson.ObjectMember) bool { return m.Name.Value.(hujson.Literal).String() == key })
		if i >= 0 {
			node = &object.Members[i].Value
			continue
		}
		if depth == len(s.path)-1 {
			return addMember(text, node, depth, quoteJSON(key)+": "+literal), nil
		}
		return setJSON(addMember(text, node, depth, quoteJSON(key)+": {}"), s)
	}
	return slices.Concat(text[:node.StartOffset], []byte(literal), text[node.EndOffset:]), nil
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
	if hasTrailingComma := last.AfterExtra != nil; hasTrailingComma {
		return text
	}
	return slices.Insert(text, last.EndOffset, ',')
}

func layoutOf(text []byte) (newline, indent string) {
	newline = "\n"
	if bytes.Contains(text, []byte("\r\n")) {
		newline = "\r\n"
	}
	for line := range bytes.Lines(text) {
		if rest := bytes.TrimLeft(line, " \t"); len(rest) < len(line) && bytes.HasPrefix(rest, []byte(`"`)) {
			return newline, string(line[:len(line)-len(rest)])
		}
	}
	return newline, "  "
}

func quoteJSON(word string) string {
	quoted, _ := json.Marshal(word) // a string always encodes
	return string(quoted)
}
