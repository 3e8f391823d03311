package gitrepo

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxConfigSize is far more than the settings of thousands of branches take.
const MaxConfigSize = 4 << 20

// Setting is one variable of a Git configuration file.
type Setting struct {
	// Key is spelled as `git config --list` prints it: in lower case, except for
	// a subsection.
	Key   string
	Value string
}

// Split returns the parts of the key. The subsection may be empty, or hold dots.
func (s Setting) Split() (section, subsection, name string) {
	section, name, _ = strings.Cut(s.Key, ".")
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		return section, name[:dot], name[dot+1:]
	}
	return section, "", name
}

// Config is the settings of a file, in order. A key may occur more than once.
type Config []Setting

// Get returns the last value of a key, which is the one that counts.
func (c Config) Get(key string) string {
	value, _ := c.Lookup(key)
	return value
}

// Lookup is Get that tells an empty value from none.
func (c Config) Lookup(key string) (value string, isSet bool) {
	for _, setting := range c {
		if setting.Key == key {
			value, isSet = setting.Value, true
		}
	}
	return value, isSet
}

// Bool reports whether a key is set to true, in any of Git's spellings.
func (c Config) Bool(key string) bool { return isTrue(c.Get(key)) }

func isTrue(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}

var (
	escapeSubsection = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	escapeValue      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)
)

// Encode returns a file with exactly these settings.
func (c Config) Encode() []byte {
	var file bytes.Buffer
	lastHeader := ""
	for _, setting := range c {
		section, subsection, name := setting.Split()
		header := fmt.Sprintf("[%s]\n", section)
		if strings.Count(setting.Key, ".") > 1 {
			header = fmt.Sprintf("[%s \"%s\"]\n", section, escapeSubsection.Replace(subsection))
		}
		if header != lastHeader {
			file.WriteString(header)
			lastHeader = header
		}
		value := escapeValue.Replace(setting.Value)
		if strings.ContainsAny(value, " #;\r") {
			value = `"` + value + `"`
		}
		fmt.Fprintf(&file, "\t%s = %s\n", name, value)
	}
	return file.Bytes()
}

// ParseConfig reads a configuration file, and does not follow its includes.
//
// Whether a guest may write a file depends on what Git will read in it, so this
// follows Git's grammar to the byte. The Go libraries for such files do not.
func ParseConfig(data []byte) (Config, error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it holds a NUL byte")
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	p := configParser{rest: strings.ReplaceAll(text, "\r\n", "\n")}
	var config Config
	section := ""
	for p.rest != "" {
		var err error
		switch c := p.rest[0]; {
		case isSpace(c):
			p.next()
		case c == '#' || c == ';':
			p.skipLine()
		case c == '[':
			section, err = p.header()
		case isLetter(c) && section != "":
			var setting Setting
			setting, err = p.setting(section)
			config = append(config, setting)
		default:
			err = errors.New("it has a line that is no section, setting or comment")
		}
		if err != nil {
			return nil, err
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
	p.next()
	section := strings.ToLower(p.takeWhile(func(c byte) bool { return isKeyByte(c) || c == '.' }))
	if section == "" || section[0] == '.' {
		return "", errHeader
	}
	gap := p.takeWhile(func(c byte) bool { return isSpace(c) && c != '\n' })
	switch c := p.next(); {
	case gap == "" && c == ']':
		return section, nil
	case gap == "" || c != '"':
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
	kept, quoted := 0, false
	for {
		switch c := p.next(); {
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
func isLetter(c byte) bool  { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isKeyByte(c byte) bool { return isLetter(c) || '0' <= c && c <= '9' || c == '-' }
