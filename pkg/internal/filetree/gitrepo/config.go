package gitrepo

import (
	"bytes"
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
	for _, setting := range slices.Backward(c) {
		if setting.Key == key {
			return setting.Value, true
		}
	}
	return "", false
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
