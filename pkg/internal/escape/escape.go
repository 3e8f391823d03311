// Package escape spells out the characters with which a guest's names and text
// could forge a line of output or drive a terminal, as in \n and \x1b.
package escape

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns text on one line. Tabs stay.
func Line(text string) string {
	var shown strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if isActive(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.QuoteToASCII(character), `"`)
		}
		shown.WriteString(character)
		text = text[size:]
	}
	return shown.String()
}

// Text is Line for each line of text. Its line ends, LF or CRLF, stay.
func Text(text string) string {
	var shown strings.Builder
	for line := range strings.Lines(text) {
		content, ended := strings.CutSuffix(line, "\n")
		if ended {
			content = strings.TrimSuffix(content, "\r")
		}
		shown.WriteString(Line(content))
		shown.WriteString(line[len(content):])
	}
	return shown.String()
}

// Message returns a message that may have several lines, such as an error with
// the end of a console. Each line after the first gets a margin, so that none
// can pass for another message.
func Message(text string) string {
	return strings.ReplaceAll(Text(strings.TrimSpace(text)), "\n", "\n  | ")
}

// Name returns a file's name as it is if every character shows, and otherwise
// in double quotes with escapes. No two names give the same result.
func Name(name string) string {
	isHidden := func(r rune) bool { return !unicode.IsGraphic(r) }
	if !utf8.ValidString(name) || strings.ContainsFunc(name, isHidden) || strings.HasPrefix(name, `"`) {
		return strconv.QuoteToGraphic(name)
	}
	return name
}

// JSON escapes what package json leaves as it is in a compact document: DEL, the
// C1 controls and the controls of writing direction. The value stays the same.
func JSON(document []byte) []byte {
	escaped := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r >= 0x7f && isActive(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// isActive reports whether r moves the cursor, begins a terminal's command or
// reorders the text around it.
func isActive(r rune) bool {
	if r < utf8.RuneSelf {
		return r != '\t' && unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}
