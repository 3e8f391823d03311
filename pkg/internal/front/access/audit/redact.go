package audit

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/redact"
)

const (
	// These bound one entry, so that no call can push the others out of the trail.
	maxText  = 4096
	maxItems = 100
	maxArgs  = 32 << 10
)

// redactArgs returns arguments as they may be stored. contents says what each text is.
func redactArgs(args json.RawMessage, contents op.Contents) json.RawMessage {
	var tree any
	if json.Unmarshal(args, &tree) != nil {
		return nil
	}
	clean, err := json.Marshal(redactor{contents: contents}.value("", tree))
	if err != nil || len(clean) > maxArgs {
		return fmt.Appendf(nil, `{"omitted":"[%d bytes]"}`, len(args))
	}
	return clean
}

// redactor cleans the values of one object.
type redactor struct {
	contents op.Contents
	// escaped says that its command is written with %XX for some bytes.
	escaped bool
}

// value cleans any decoded JSON. path says where it is among the arguments.
func (r redactor) value(path string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		members := redactor{contents: r.contents, escaped: value["escaped"] == true}
		for name, member := range value {
			value[name] = members.value(op.MemberPath(path, name), member)
		}
	case []any:
		return r.list(path, value)
	case string:
		return r.text(r.contents[path].Holds, value)
	}
	return value
}

func (r redactor) text(holds api.Content, text string) string {
	switch holds {
	case api.HoldsText, api.HoldsHostPath, api.HoldsFrontPath:
		return scrub(text)
	case api.HoldsEnv:
		variable, _, _ := strings.Cut(text, "=")
		return scrub(variable) + "=" + redact.Mark
	case api.HoldsCommand:
		line := r.unescape(text)
		return r.escape(redact.Line(line, maxText)) + noteCut(line)
	default:
		// Only the size is kept of data, and of a text whose field does not say what it holds.
		return fmt.Sprintf("[%d bytes]", len(text))
	}
}

func (r redactor) list(path string, items []any) []any {
	kept := slices.Clone(items[:min(len(items), maxItems)])
	if r.contents[path].Holds == api.HoldsArgv {
		r.argv(kept)
	} else {
		for i, item := range kept {
			kept[i] = r.value(path, item)
		}
	}
	if more := len(items) - len(kept); more > 0 {
		kept = append(kept, fmt.Sprintf("[%d more]", more))
	}
	return kept
}

// argv redacts the words of a command together, since a word such as --password makes
// the next one a secret.
func (r redactor) argv(items []any) {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = r.unescape(fmt.Sprint(item))
	}
	for i, word := range redact.Argv(words, maxText) {
		items[i] = r.escape(word) + noteCut(words[i])
	}
}

func (r redactor) unescape(text string) string {
	exact, err := url.PathUnescape(text)
	if !r.escaped || err != nil {
		return text
	}
	return exact
}

func (r redactor) escape(text string) string {
	if !r.escaped {
		return text
	}
	return strings.ReplaceAll(url.PathEscape(text), url.PathEscape(redact.Mark), redact.Mark)
}

// scrub takes what looks like a credential out of free text, and bounds it.
func scrub(text string) string { return redact.Line(text, maxText) + noteCut(text) }

// scrubMessage is scrub for an error.
func scrubMessage(text string) string { return redact.Message(text, maxText) + noteCut(text) }

func noteCut(text string) string {
	if len(text) <= maxText {
		return ""
	}
	return fmt.Sprintf("[%d more bytes]", len(text)-maxText)
}
