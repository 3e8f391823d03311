// Package redact takes credentials out of commands before they are recorded. It knows
// the usual ways to write one, and the options of common programs that take one.
// Everything else stays as it was typed.
package redact

import (
	"slices"
	"strings"
)

// Mark stands where a credential was.
const Mark = "[redacted]"

const (
	// lookAhead is how far past a limit the text is read, so that a credential which
	// the limit cuts in two is still recognised.
	lookAhead = 8 << 10
	// maxDepth bounds quotes within quotes. What lies deeper is left out.
	maxDepth = 10
)

// Line returns the first limit bytes of a shell line or script, redacted.
func Line(text string, limit int) string {
	line := newWord(startOf(text, limit))
	scanner{}.scanLine(line)
	return line.render(limit)
}

// Argv returns the first limit bytes of each word of a command, redacted.
func Argv(argv []string, limit int) []string {
	words := make([]*word, len(argv))
	for i, text := range argv {
		words[i] = newWord(startOf(text, limit))
	}
	scanner{}.scanCommand(words)
	redacted := make([]string, len(words))
	for i, w := range words {
		redacted[i] = w.render(limit)
	}
	return redacted
}

// Message is Line for a sentence that may quote a command. It does not take the word
// after a colon for a value, as in "fetch the token: connection refused".
func Message(text string, limit int) string {
	line := newWord(startOf(text, limit))
	scanner{prose: true}.scanLine(line)
	return line.render(limit)
}

func startOf(text string, limit int) string { return text[:min(len(text), limit+lookAhead)] }

// word is a text in which some bytes are marked as secret.
type word struct {
	text   string
	secret []bool
}

func newWord(text string) *word { return &word{text: text, secret: make([]bool, len(text))} }

func (w *word) hide(start, end int) {
	for i := start; i < end; i++ {
		w.secret[i] = true
	}
}

func (w *word) hideSpan(s span) { w.hide(s.start, s.end) }

func (w *word) hideFrom(start int) { w.hide(start, len(w.text)) }

// render puts one Mark for each run of secret bytes.
func (w *word) render(limit int) string {
	var text strings.Builder
	for i := range min(limit, len(w.text)) {
		if !w.secret[i] {
			text.WriteByte(w.text[i])
		} else if i == 0 || !w.secret[i-1] {
			text.WriteString(Mark)
		}
	}
	return text.String()
}

// scanner marks the credentials at one level of quoting.
type scanner struct {
	depth int
	prose bool
}

func (s scanner) scanLine(line *word) {
	if s.depth > maxDepth {
		line.hideFrom(0)
		return
	}
	s.scanPart(line, 0, len(line.text))
	// An apostrophe in a comment or a here-document looks like a quote that runs
	// on, so each line is also read by itself.
	if strings.Contains(line.text, "\n") {
		start := 0
		for part := range strings.Lines(line.text) {
			s.scanPart(line, start, start+len(part))
			start += len(part)
		}
	}
}

func (s scanner) scanPart(line *word, start, end int) {
	parsed := split(line.text[start:end])
	for i, command := range parsed.commands {
		s.scanCommand(command)
		if i > 0 && readsPassword(command) {
			hideEcho(parsed.commands[i-1])
		}
	}
	for _, substitution := range parsed.substitutions {
		scanner{depth: s.depth + 1}.scanLine(substitution)
	}
	// Carry the marks back from the words to the line that they came from.
	for w, sources := range parsed.sources {
		for i, source := range sources {
			if w.secret[i] {
				line.hide(start+source.start, start+source.end)
			}
		}
	}
}

func (s scanner) scanCommand(words []*word) {
	hideOptions(words)
	var inShell, inSSH bool
	for i, w := range words {
		before := textAt(words, i-1)
		// A script that begins with NAME=VALUE goes on after the value.
		isScript := before == "eval" ||
			(inShell && isScriptOption(before)) ||
			(inSSH && hasSpace(w.text))
		inShell = inShell || slices.Contains(shells, programName(w.text))
		inSSH = inSSH || programName(w.text) == "ssh"

		hideKnownForms(w)
		if !isScript {
			hideAssignment(w)
			hideHeader(w, before)
		}
		if followsName(words, i, s.prose) {
			value := w.text
			if strings.HasSuffix(before, ":") {
				value = strings.TrimRight(value, ",}") // the end of a member in JSON
			}
			w.hide(0, len(value))
		}
		// Any word may hold a command of its own, as after sh -c, ssh or xargs.
		if strings.ContainsAny(w.text, " \t\n'\"") || (isScript && strings.Contains(w.text, "=")) {
			scanner{depth: s.depth + 1}.scanLine(w)
		}
	}
}

// shells are the programs that take a script after -c.
var shells = []string{
	"sh", "ash", "bash", "dash", "fish", "ksh", "zsh", "su", "runuser", "flock", "script",
}

// isScriptOption recognises -c, also in a group such as -lc.
func isScriptOption(text string) bool {
	isShort := strings.HasPrefix(text, "-") && !strings.HasPrefix(text, "--")
	return text == "--command" || (isShort && strings.HasSuffix(text, "c"))
}

func hasSpace(text string) bool { return strings.ContainsAny(text, " \t\n") }

// textAt is empty outside the command.
func textAt(words []*word, i int) string {
	if i < 0 || i >= len(words) {
		return ""
	}
	return words[i].text
}
