package diskmap

import (
	"regexp"
	"strconv"
	"strings"
)

// lvmSection is a part of LVM's metadata: `name { key = value  key = [a, b]  name { … } }`.
type lvmSection struct {
	name     string
	values   map[string][]string
	sections map[string]*lvmSection
}

func newLVMSection(name string) *lvmSection {
	return &lvmSection{name: name, values: map[string][]string{}, sections: map[string]*lvmSection{}}
}

// section returns an empty section for a name that is missing.
func (s *lvmSection) section(name string) *lvmSection {
	if found := s.sections[name]; found != nil {
		return found
	}
	return newLVMSection(name)
}

func (s *lvmSection) text(key string) string { return strings.Join(s.values[key], "") }

func (s *lvmSection) number(key string) int64 { return lvmNumber(s.text(key)) }

// lvmNumber returns -1 for what is not a number, which no range allows.
func lvmNumber(text string) int64 {
	number, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return -1
	}
	return int64(number)
}

func parseLVM(text string) (*lvmSection, error) {
	// A comment, a string, a bracket or a word. Commas need no token.
	token := regexp.MustCompile(`#.*|"(?:[^"\\]|\\.)*"|[{}\[\]=]|[^\s\x00{}\[\]=,"#]+`)
	// open has the sections that are not closed yet, outermost first.
	open := []*lvmSection{newLVMSection("")}
	var name string
	var inValue, inList bool
	for _, word := range token.FindAllString(text, -1) {
		current := open[len(open)-1]
		switch {
		case word[0] == '#':
		case word == "{":
			current.sections[name] = newLVMSection(name)
			open = append(open, current.sections[name])
		case word == "}" && len(open) == 1:
			return nil, errDamagedLVM
		case word == "}":
			open = open[:len(open)-1]
		case word == "=":
			inValue = true
		case word == "[":
			inList = true
		case word == "]":
			inValue = false
			inList = false
		case inValue:
			current.values[name] = append(current.values[name], strings.Trim(word, `"`))
			inValue = inList
		default:
			name = word
		}
	}
	if len(open) != 1 {
		return nil, errDamagedLVM
	}
	return open[0], nil
}
