package audit

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/redact"
)

const (
	// These bound one entry.
	maxText  = 4096
	maxItems = 100
	// maxCommand is above the longest line that a guest's shell takes. The words of a
	// program share it.
	maxCommand = 128 << 10
	maxArgs    = 32<<10 + 2*maxCommand
)

// limits say how much is kept of a text, of a list and of a command.
type limits struct{ text, items, command int }

// fallbacks are tried in order until the arguments fit. The command is cut last, so that no
// caller can hide it behind other arguments.
var fallbacks = []limits{
	{text: maxText, items: maxItems, command: maxCommand},
	{text: 100, items: 10, command: maxCommand},
	// JSON takes six bytes for a control character.
	{text: 100, items: 10, command: maxCommand / 8},
}

// redactArgs returns arguments as they may be stored. contents says what each text is.
func redactArgs(args json.RawMessage, contents op.Contents) json.RawMessage {
	for _, limits := range fallbacks {
		var tree any
		if json.Unmarshal(args, &tree) != nil {
			return nil
		}
		clean := op.Encode(redactor{contents: contents, limits: limits}.value("", tree))
		if len(clean) <= maxArgs {
			return clean
		}
	}
	return omitted(args)
}

// omitted stands for an object that is too large to keep.
func omitted(object json.RawMessage) json.RawMessage {
	return fmt.Appendf(nil, `{"omitted":"[%d bytes]"}`, len(object))
}

// redactor cleans the values of one object.
type redactor struct {
	contents op.Contents
	limits   limits
	// escaped says that its command is written with %XX for some bytes.
	escaped bool
}

// value cleans any decoded JSON. path says where it is among the arguments.
func (r redactor) value(path string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		members := redactor{contents: r.contents, limits: r.limits, escaped: value["escaped"] == true}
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
	case api.HoldsText, api.HoldsHostPath, api.HoldsVolume, api.HoldsFrontPath:
		return scrubTo(text, r.limits.text)
	case api.HoldsEnv:
		variable, _, _ := strings.Cut(text, "=")
		return scrubTo(variable, r.limits.text) + "=" + redact.Mark
	case api.HoldsCommand:
		line := r.unescape(text)
		return r.escape(redact.Line(line, r.limits.command)) + noteCut(line, r.limits.command)
	case api.HoldsService:
		// As a part of the line, the name would be taken for a variable and hide the program.
		name, line, hasCommand := strings.Cut(text, "=")
		if !hasCommand {
			return scrubTo(name, r.limits.text)
		}
		return scrubTo(name, r.limits.text) + "=" + r.text(api.HoldsCommand, line)
	default:
		// Only the size is kept of data, and of a text whose field does not say what it holds.
		return fmt.Sprintf("[%d bytes]", len(text))
	}
}

func (r redactor) list(path string, items []any) []any {
	kept := []any{}
	if r.contents[path].Holds == api.HoldsArgv {
		kept = append(kept, r.argv(items)...)
	} else {
		for _, item := range items[:min(len(items), r.limits.items)] {
			kept = append(kept, r.value(path, item))
		}
	}
	if more := len(items) - len(kept); more > 0 {
		kept = append(kept, fmt.Sprintf("[%d more]", more))
	}
	return kept
}

// argv redacts the words of a command together, since a word such as --password makes
// the next one a secret.
func (r redactor) argv(items []any) (kept []any) {
	var words []string
	size := 0
	for _, item := range items {
		if size >= r.limits.command {
			break
		}
		word := r.unescape(fmt.Sprint(item))
		words = append(words, word)
		size += len(word) + len(`"",`)
	}
	for i, word := range redact.Argv(words, r.limits.command) {
		kept = append(kept, r.escape(word)+noteCut(words[i], r.limits.command))
	}
	return kept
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
func scrub(text string) string { return scrubTo(text, maxText) }

func scrubTo(text string, limit int) string { return redact.Line(text, limit) + noteCut(text, limit) }

// scrubMessage is scrub for an error.
func scrubMessage(text string) string { return redact.Message(text, maxText) + noteCut(text, maxText) }

func noteCut(text string, limit int) string {
	if len(text) <= limit {
		return ""
	}
	return fmt.Sprintf("[%d more bytes]", len(text)-limit)
}
