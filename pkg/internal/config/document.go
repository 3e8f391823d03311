package config

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// document is a TOML text with the place of everything in it, so that errors
// name lines and edits leave the rest alone.
type document struct {
	text    []byte
	entries []entry
	tables  []table
}

// entry is one key and its value.
type entry struct {
	key   string
	words []string
	line  int
	// start and end enclose the value.
	start, end int
}

// table is a [header] or an inline table. The first of a document is its root.
type table struct {
	key    string
	line   int
	inline bool
	// end is where its last key or its header ends.
	end int
}

func parseDocument(text []byte) (*document, error) {
	// The decoder knows the rules that the parser does not, such as that a key
	// appears once.
	if err := toml.Unmarshal(text, &map[string]any{}); err != nil {
		line := 1
		if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = decodeErr.Position()
		}
		return nil, errdefs.New(errdefs.InvalidArgument, "line %d: %s", line, strings.TrimPrefix(err.Error(), "toml: ")).
			WithHint(`Write each setting once, as key = "value", with straight quotes.`)
	}
	doc := &document{text: text, tables: []table{{}}}
	var parser unstable.Parser
	parser.Reset(text)
	for current := 0; parser.NextExpression(); {
		switch node := parser.Expression(); node.Kind {
		case unstable.Table:
			key, end := dottedKey("", node)
			current, doc.tables = len(doc.tables), append(doc.tables, table{key: key, line: doc.lineAt(end), end: end})
		case unstable.KeyValue:
			if err := doc.add(doc.tables[current].key, node); err != nil {
				return nil, err
			}
			doc.tables[current].end = endOf(node.Raw)
		default:
			key, end := dottedKey("", node)
			return nil, errdefs.New(errdefs.InvalidArgument, "line %d: no setting is a list of tables", doc.lineAt(end)).
				WithHint("Write [%s] with single brackets.", key)
		}
	}
	return doc, parser.Error()
}

func (d *document) add(parent string, pair *unstable.Node) error {
	key, keyEnd := dottedKey(parent, pair)
	line, value := d.lineAt(keyEnd), pair.Value()
	var words []string
	switch children := value.Children(); value.Kind {
	case unstable.InlineTable:
		d.tables = append(d.tables, table{key: key, line: line, inline: true})
		for children.Next() {
			if err := d.add(key, children.Node()); err != nil {
				return err
			}
		}
		return nil
	case unstable.Array:
		for children.Next() {
			if kind := children.Node().Kind; kind == unstable.Array || kind == unstable.InlineTable {
				return errdefs.New(errdefs.InvalidArgument, "line %d: %s may hold only plain values", line, key)
			}
			words = append(words, string(children.Node().Data))
		}
	case unstable.Integer:
		words = []string{strings.ReplaceAll(string(value.Data), "_", "")}
	default:
		words = []string{string(value.Data)}
	}
	start := len(d.text) - len(bytes.TrimLeft(d.text[keyEnd:], " \t="))
	d.entries = append(d.entries, entry{key: key, words: words, line: line, start: start, end: endOf(pair.Raw)})
	return nil
}

// dottedKey returns the full name of node and the offset at which it ends.
func dottedKey(parent string, node *unstable.Node) (key string, end int) {
	key = parent
	for parts := node.Key(); parts.Next(); {
		key += "." + string(parts.Node().Data)
		end = endOf(parts.Node().Raw)
	}
	return strings.TrimPrefix(key, "."), end
}

func endOf(r unstable.Range) int { return int(r.Offset + r.Length) }

func (d *document) lineAt(offset int) int { return 1 + bytes.Count(d.text[:offset], []byte("\n")) }

func (d *document) find(key string) (entry, bool) {
	i := slices.IndexFunc(d.entries, func(e entry) bool { return e.key == key })
	if i < 0 {
		return entry{}, false
	}
	return d.entries[i], true
}

// with returns the text in which key has the given TOML literal.
func (d *document) with(key, literal string) []byte {
	if old, ok := d.find(key); ok {
		return slices.Concat(d.text[:old.start], []byte(literal), d.text[old.end:])
	}
	newline := "\n"
	if bytes.Contains(d.text, []byte("\r\n")) {
		newline = "\r\n"
	}
	text := d.text
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = slices.Concat(text, []byte(newline))
	}
	home := d.tables[0]
	for _, table := range d.tables {
		if !table.inline && strings.HasPrefix(key, table.key+".") && len(table.key) > len(home.key) {
			home = table
		}
	}
	// A new header may not reopen a table that dotted keys have begun.
	dot := strings.LastIndex(key, ".")
	if dot > len(home.key) && !slices.ContainsFunc(d.entries, func(e entry) bool { return strings.HasPrefix(e.key, key[:dot+1]) }) {
		return slices.Concat(text, []byte(newline+"["+key[:dot]+"]"+newline+key[dot+1:]+" = "+literal+newline))
	}
	at := 0
	if home.end > 0 {
		at = home.end + bytes.IndexByte(text[home.end:], '\n') + 1
	}
	return slices.Concat(text[:at], []byte(strings.TrimPrefix(key, home.key+".")+" = "+literal+newline), text[at:])
}
