package audit

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	redacted = "[redacted]"
	// These bound one entry, so that no call can push the others out of the trail.
	maxText  = 4096
	maxItems = 100
	maxArgs  = 32 << 10
)

// isPayload recognises the arguments that are data rather than instructions. Only
// their size is recorded.
func isPayload(name string) bool {
	return slices.Contains([]string{"content", "stdin", "input", "text", "value", "password", "user_data", "old_text", "new_text"}, name)
}

const secretWord = `[\w-]*(?:password|passwd|secret|token|api[_-]?key|access[_-]?key|credential)s?`

// credentials matches the usual ways to write one in a command line. What stays
// is in the groups.
var credentials = sync.OnceValue(func() *regexp.Regexp {
	const word = `(?:"[^"]*"|'[^']*'|[^\s"'&;]+)`
	return regexp.MustCompile(`(?i)(` + secretWord + `[\w-]*["']?(?:=|: ?)|--` + secretWord + ` +|\b(?:bearer|authorization: \w+) +)` + word +
		`|(://[^\s/:@]*:)[^\s/@]+(@)` +
		`|\b(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[abps]-|AKIA)[\w-]{16,}`)
})

var secretFlag = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^--` + secretWord + `$`) })

// redact returns arguments as they may be stored.
func redact(args json.RawMessage) json.RawMessage {
	var tree any
	if json.Unmarshal(args, &tree) != nil {
		return nil
	}
	clean, err := json.Marshal(redactValue("", tree))
	if err != nil || len(clean) > maxArgs {
		return fmt.Appendf(nil, `{"omitted":"[%d bytes]"}`, len(args))
	}
	return clean
}

func redactValue(name string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			value[name] = redactValue(name, member)
		}
	case []any:
		return redactList(name, value)
	case string:
		if isPayload(name) {
			return fmt.Sprintf("[%d bytes]", len(value))
		}
		if name == "env" {
			variable, _, _ := strings.Cut(value, "=")
			return scrub(variable) + "=" + redacted
		}
		return scrub(value)
	}
	return value
}

func redactList(name string, items []any) []any {
	kept, previous := make([]any, min(len(items), maxItems)), ""
	for i := range kept {
		kept[i] = redactValue(name, items[i])
		if strings.HasPrefix(previous, "--") && secretFlag().MatchString(previous) {
			kept[i] = redacted
		}
		previous, _ = items[i].(string)
	}
	if more := len(items) - len(kept); more > 0 {
		kept = append(kept, fmt.Sprintf("[%d more]", more))
	}
	return kept
}

// scrub takes what looks like a credential out of free text, and bounds it.
func scrub(text string) string {
	if more := len(text) - maxText; more > 0 {
		return scrub(text[:maxText]) + fmt.Sprintf("[%d more bytes]", more)
	}
	// Most values are one short word, and not worth compiling a pattern for.
	if len(text) < 16 && !strings.ContainsAny(text, "=: ") {
		return text
	}
	return credentials().ReplaceAllString(text, "${1}${2}"+redacted+"${3}")
}
