// Package tomledit knows where each key of a TOML text is, so that errors can name
// lines and an edit leaves comments and layout alone.
package tomledit

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Document is a parsed TOML text. Keys are dotted names from its root.
type Document struct {
	Entries []Entry
	// Tables starts with the root.
	Tables []Table

	text []byte
}

// Entry is one key and its value.
type Entry struct {
	Key string
	// Words is the value, or the items of a list, without quotes.
	Words []string
	// Spans says where the text has each item of a list of strings.
	Spans []Span
	// Nested says that the value is a list that holds more than Words.
	Nested bool
	Line   int

	// start and end are where the text has the value.
	start, end int
}

// Span is a range of bytes in the text.
type Span struct{ Start, End int }

// Table is a [header], a [[header]] or an inline table.
type Table struct {
	Key      string
	Line     int
	Repeated bool

	inline bool
	// end is where its last key or its header ends.
	end int
}

// Parse reads UTF-8 text without a byte-order mark, as package textfile returns it.
func Parse(text []byte) (*Document, error) {
	// The decoder knows the rules that the parser does not, such as that a key
	// appears once.
	if err := toml.Unmarshal(text, &map[string]any{}); err != nil {
		return nil, explain(text, err)
	}
	doc := &Document{text: text, Tables: []Table{{}}}
	var parser unstable.Parser
	parser.Reset(text)
	current := 0 // the table that the next key belongs to
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			doc.add(doc.Tables[current].Key, node)
			doc.Tables[current].end = endOf(node.Raw)
			continue
		}
		key, end := dottedKey("", node)
		current = len(doc.Tables)
		doc.Tables = append(doc.Tables, Table{
			Key:      key,
			Line:     doc.lineAt(end),
			Repeated: node.Kind == unstable.ArrayTable,
			end:      end,
		})
	}
	return doc, parser.Error()
}

// explain turns an error of the decoder into one that names the line.
func explain(text []byte, err error) error {
	line := 1
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
		var column int
		line, column = decodeErr.Position()
		// The decoder names only the first byte of a pasted space or quote.
		lines := bytes.Split(text, []byte("\n"))
		if line <= len(lines) && column <= len(lines[line-1]) {
			if char, size := utf8.DecodeRune(lines[line-1][column-1:]); size > 1 {
				cause = fmt.Sprintf("unexpected character %#U", char)
			}
		}
	}
	return errdefs.New(api.CodeInvalidArgument, "line %d: %s", line, cause).
		WithHint(`Write each setting once, as key = "value", with plain spaces and straight quotes.`)
}

// add records a key and its value. The keys of an inline table become entries of their own.
func (d *Document) add(parent string, pair *unstable.Node) {
	key, keyEnd := dottedKey(parent, pair)
	fromValue := bytes.TrimLeft(d.text[keyEnd:], " \t=")
	entry := Entry{
		Key:   key,
		Line:  d.lineAt(keyEnd),
		start: len(d.text) - len(fromValue),
		end:   endOf(pair.Raw),
	}
	value := pair.Value()
	children := value.Children()
	switch value.Kind {
	case unstable.InlineTable:
		d.Tables = append(d.Tables, Table{Key: key, Line: entry.Line, inline: true})
		for children.Next() {
			d.add(key, children.Node())
		}
		return
	case unstable.Array:
		for children.Next() {
			item := children.Node()
			entry.Words = append(entry.Words, string(item.Data))
			entry.Spans = append(entry.Spans, Span{Start: int(item.Raw.Offset), End: endOf(item.Raw)})
			if item.Kind == unstable.Array || item.Kind == unstable.InlineTable {
				entry.Nested = true
			}
		}
	case unstable.Integer:
		entry.Words = []string{strings.ReplaceAll(string(value.Data), "_", "")}
	default:
		entry.Words = []string{string(value.Data)}
	}
	d.Entries = append(d.Entries, entry)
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

func (d *Document) lineAt(offset int) int { return 1 + bytes.Count(d.text[:offset], []byte("\n")) }

// Find returns the entry with the given key.
func (d *Document) Find(key string) (Entry, bool) {
	i := slices.IndexFunc(d.Entries, func(e Entry) bool { return e.Key == key })
	if i < 0 {
		return Entry{}, false
	}
	return d.Entries[i], true
}

// With returns the text in which key has the given TOML literal. A key cannot be
// added to an inline table, so parse the result before storing it.
func (d *Document) With(key, literal string) []byte {
	if old, ok := d.Find(key); ok {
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
	table := d.closestTable(key)
	dot := strings.LastIndex(key, ".")
	// A new header may not reopen a table that dotted keys have begun.
	if dot > len(table.Key) && !d.hasKeysUnder(key[:dot]) {
		if len(text) > 0 {
			text = slices.Concat(text, []byte(newline))
		}
		header := "[" + key[:dot] + "]" + newline
		line := key[dot+1:] + " = " + literal + newline
		return slices.Concat(text, []byte(header+line))
	}
	at := 0
	if table.end > 0 {
		at = nextLine(text, table.end)
	}
	line := strings.TrimPrefix(key, table.Key+".") + " = " + literal + newline
	return slices.Concat(text[:at], []byte(line), text[at:])
}

// closestTable returns the deepest table with a header that key could be added to, or the root.
func (d *Document) closestTable(key string) Table {
	closest := d.Tables[0]
	for _, table := range d.Tables {
		if !table.inline && strings.HasPrefix(key, table.Key+".") && len(table.Key) > len(closest.Key) {
			closest = table
		}
	}
	return closest
}

func (d *Document) hasKeysUnder(table string) bool {
	return slices.ContainsFunc(d.Entries, func(entry Entry) bool {
		return strings.HasPrefix(entry.Key, table+".")
	})
}

// Without returns the text without the lines of a key, or of a table and all in it.
// It reports false when one shares its line with others, as in an inline table.
func (d *Document) Without(key string) ([]byte, bool) {
	covers := func(name string) bool { return name == key || strings.HasPrefix(name, key+".") }
	dropped := map[int]bool{}
	for _, table := range d.Tables {
		dropped[table.Line] = covers(table.Key)
	}
	for _, entry := range d.Entries {
		if !covers(entry.Key) {
			continue
		}
		for line := entry.Line; line <= d.lineAt(entry.end); line++ {
			dropped[line] = true
		}
	}
	for _, entry := range d.Entries {
		if dropped[entry.Line] && !covers(entry.Key) {
			return nil, false
		}
	}
	var kept []byte
	for i, line := range bytes.SplitAfter(d.text, []byte("\n")) {
		if !dropped[i+1] {
			kept = append(kept, line...)
		}
	}
	return kept, true
}

// nextLine returns where the line after the one at offset begins.
func nextLine(text []byte, offset int) int {
	return offset + bytes.IndexByte(text[offset:], '\n') + 1
}

// Quote writes a TOML string, whose escapes are not Go's.
func Quote(word string) string {
	var quoted strings.Builder
	for _, r := range word {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case r < ' ' || r == 0x7f:
			fmt.Fprintf(&quoted, `\u%04x`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// List writes a TOML list of strings.
func List(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
