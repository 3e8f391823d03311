package gitrepo

import (
	"bytes"
	"errors"
	"strings"

	"github.com/mirage/mirage/pkg/internal/textfile"
)

// ParseConfig reads a configuration file, and does not follow its includes.
//
// Whether a guest may write a file depends on what Git will read in it, so this
// follows Git's grammar to the byte. The Go libraries for such files do not.
func ParseConfig(data []byte) (Config, error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it holds a NUL byte")
	}
	text := textfile.TrimUTF8Mark(string(data))
	p := configParser{rest: strings.ReplaceAll(text, "\r\n", "\n")}
	var config Config
	section := ""
	for p.rest != "" {
		c := p.rest[0]
		switch {
		case isSpace(c):
			p.next()
		case c == '#' || c == ';':
			p.skipLine()
		case c == '[':
			header, err := p.header()
			if err != nil {
				return nil, err
			}
			section = header
		case isLetter(c) && section != "":
			setting, err := p.setting(section)
			if err != nil {
				return nil, err
			}
			config = append(config, setting)
		default:
			return nil, errors.New("it has a line that is no section, setting or comment")
		}
	}
	return config, nil
}

type configParser struct{ rest string }

// next takes one byte. As in Git, the end of the file reads as the end of a line.
func (p *configParser) next() byte {
	if p.rest == "" {
		return '\n'
	}
	c := p.rest[0]
	p.rest = p.rest[1:]
	return c
}

func (p *configParser) skipLine() { _, p.rest, _ = strings.Cut(p.rest, "\n") }

// takeWhile takes the longest run of bytes that fit.
func (p *configParser) takeWhile(fits func(byte) bool) string {
	end := 0
	for end < len(p.rest) && fits(p.rest[end]) {
		end++
	}
	run := p.rest[:end]
	p.rest = p.rest[end:]
	return run
}

var errHeader = errors.New("it has a malformed section header")

// header reads [section], [section.subsection] or [section "subsection"].
func (p *configParser) header() (string, error) {
	p.next() // the opening bracket
	section := strings.ToLower(p.takeWhile(func(c byte) bool { return isKeyByte(c) || c == '.' }))
	if section == "" || section[0] == '.' {
		return "", errHeader
	}
	gap := p.takeWhile(func(c byte) bool { return isSpace(c) && c != '\n' })
	next := p.next()
	if gap == "" && next == ']' {
		return section, nil
	}
	if gap == "" || next != '"' {
		return "", errHeader
	}

	var subsection []byte
	for c := p.next(); c != '"'; c = p.next() {
		if c == '\\' {
			c = p.next()
		}
		if c == '\n' {
			return "", errHeader
		}
		subsection = append(subsection, c)
	}
	if p.next() != ']' {
		return "", errHeader
	}
	return section + "." + string(subsection), nil
}

// setting reads NAME = VALUE, or a name alone, which means true.
func (p *configParser) setting(section string) (Setting, error) {
	key := section + "." + strings.ToLower(p.takeWhile(isKeyByte))
	p.takeWhile(func(c byte) bool { return c == ' ' || c == '\t' })
	switch p.next() {
	case '\n':
		return Setting{Key: key, Value: "true"}, nil
	case '=':
		value, err := p.value()
		return Setting{Key: key, Value: value}, err
	default:
		return Setting{}, errors.New("it has a setting without =")
	}
}

// value reads up to the end of the line. Space at either end counts only in quotes.
func (p *configParser) value() (string, error) {
	var value []byte
	kept := 0 // the length of value without the unquoted space at its end
	quoted := false
	for {
		c := p.next()
		switch {
		case c == '\n' && quoted:
			return "", errors.New("it has a quote that is not closed")
		case c == '\n':
			return string(value[:kept]), nil
		case !quoted && (c == '#' || c == ';'):
			p.skipLine()
			return string(value[:kept]), nil
		case !quoted && isSpace(c):
			if len(value) > 0 {
				value = append(value, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\':
			meaning, known := escapes[p.next()]
			if !known {
				return "", errors.New("it has an unknown escape")
			}
			value = append(value, meaning...)
		default:
			value = append(value, c)
		}
		kept = len(value)
	}
}

// escapes has what each byte means after a backslash. A newline continues the line.
var escapes = map[byte]string{'\n': "", 'n': "\n", 't': "\t", 'b': "\b", '\\': `\`, '"': `"`}

func isSpace(c byte) bool   { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
func isLetter(c byte) bool  { return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') }
func isKeyByte(c byte) bool { return isLetter(c) || ('0' <= c && c <= '9') || c == '-' }
