package mcpinstall

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"github.com/mirage/mirage/pkg/internal/state/tomledit"
)

// entry is what a client's settings say of Mirage. The zero value is no entry.
type entry struct {
	command string
	args    []string
	// others names the rest, such as cwd and env.NAME.
	others []string
}

// table is a JSON object or a TOML table. The file is the client's, so it has no fixed shape.
type table = map[string]any

func (c Client) readEntry(text []byte) (entry, error) {
	decode := decodeJSON
	if c.usesTOML() {
		decode = decodeTOML
	}
	root, err := decode(text)
	if err != nil {
		return entry{}, err
	}
	servers, _ := root[c.serversKey].(table)
	fields, _ := servers[serverName].(table)

	var found entry
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		value := fields[key]
		switch {
		case value == nil, key == "type" && c.needsType:
			// There is nothing to keep.
		case key == "command":
			command, ok := value.(string)
			if !ok {
				return entry{}, errors.New("the command of its entry for Mirage is not a string")
			}
			found.command = command
		case key == "args":
			args, ok := stringList(value)
			if !ok {
				return entry{}, errors.New("the args of its entry for Mirage are not a list of strings")
			}
			found.args = args
		case key == "env":
			variables, _ := value.(table)
			for _, name := range slices.Sorted(maps.Keys(variables)) {
				found.others = append(found.others, "env."+name)
			}
		default:
			found.others = append(found.others, key)
		}
	}
	// A client that connects by URL is limited by its token's profile. A local server in
	// its place would escape that limit.
	for _, key := range []string{"url", "httpUrl"} {
		if found.command == "" && fields[key] != nil {
			return entry{}, fmt.Errorf("its entry for Mirage has a %s, so it starts no server of its own", key)
		}
	}
	return found, nil
}

func stringList(value any) ([]string, bool) {
	items, ok := value.([]any)
	if !ok {
		return nil, false
	}
	words := make([]string, len(items))
	for i, item := range items {
		word, isString := item.(string)
		if !isString {
			return nil, false
		}
		words[i] = word
	}
	return words, true
}

func decodeJSON(text []byte) (table, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	if nesting(text) > maxNesting {
		return nil, fmt.Errorf("it is nested more than %d levels deep", maxNesting)
	}
	standard, err := hujson.Standardize(bytes.Clone(text)) // it changes its argument
	if err != nil {
		return nil, err
	}
	var root any
	if err := json.Unmarshal(standard, &root); err != nil {
		return nil, err
	}
	object, ok := root.(table)
	if !ok {
		return nil, errors.New("it does not hold a JSON object")
	}
	return object, nil
}

// maxNesting is checked first, because hujson has no limit and would overflow the stack.
const maxNesting = 1000

// nesting returns the depth of JSON that may have comments.
func nesting(text []byte) (deepest int) {
	depth := 0
	for len(text) > 0 {
		c := text[0]
		text = text[1:]
		switch {
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		case c == '"':
			text = afterString(text)
		case c == '/' && bytes.HasPrefix(text, []byte("/")):
			_, text, _ = bytes.Cut(text, []byte("\n"))
		case c == '/' && bytes.HasPrefix(text, []byte("*")):
			_, text, _ = bytes.Cut(text[1:], []byte("*/"))
		}
	}
	return deepest
}

// afterString takes the text that follows an opening quote, and returns what follows the closing one.
func afterString(text []byte) []byte {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[i+1:]
		}
	}
	return nil
}

func decodeTOML(text []byte) (table, error) {
	// tomledit is asked first, because its errors name the line.
	if _, err := tomledit.Parse(text); err != nil {
		return nil, err
	}
	var root table
	err := toml.Unmarshal(text, &root)
	return root, err
}
