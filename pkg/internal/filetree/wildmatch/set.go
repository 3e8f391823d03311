package wildmatch

import "strings"

// byteSet is the bytes that a bracket expression matches.
type byteSet [4]uint64

var everyByte = byteSet{}.inverse()

func (s *byteSet) has(c byte) bool { return s[c/64]&(1<<(c%64)) != 0 }
func (s *byteSet) add(c byte)      { s[c/64] |= 1 << (c % 64) }

func (s byteSet) inverse() byteSet { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }

func (s *byteSet) addRange(r Range, ignoreCase bool) {
	for c := int(r.First); c <= int(r.Last); c++ {
		s.add(byte(c))
		if ignoreCase {
			s.add(lower(byte(c)))
		}
	}
}

// Range is the bytes from First to Last.
type Range struct{ First, Last byte }

// Classes has the members of [:alpha:] and the other character classes.
var Classes = map[string][]Range{
	"alnum":  {{'0', '9'}, {'A', 'Z'}, {'a', 'z'}},
	"alpha":  {{'A', 'Z'}, {'a', 'z'}},
	"blank":  {{'\t', '\t'}, {' ', ' '}},
	"cntrl":  {{0x01, 0x1f}, {0x7f, 0x7f}},
	"digit":  {{'0', '9'}},
	"graph":  {{'!', '~'}},
	"lower":  {{'a', 'z'}},
	"print":  {{' ', '~'}},
	"punct":  {{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}},
	"space":  {{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}},
	"upper":  {{'A', 'Z'}},
	"xdigit": {{'0', '9'}, {'A', 'F'}, {'a', 'f'}},
}

// cutSet reads a bracket expression from behind its opening bracket.
func cutSet(text string, ignoreCase bool) (set *byteSet, rest string, ok bool) {
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		text = text[1:]
	}
	set = new(byteSet)
	// A closing bracket that comes first is a member.
	for first := true; first || !strings.HasPrefix(text, "]"); first = false {
		text, ok = set.addMember(text, ignoreCase)
		if !ok {
			return nil, "", false
		}
	}
	if negated {
		*set = set.inverse()
	}
	return set, text[1:], true
}

// addMember adds the class, the range or the byte with which text begins.
func (s *byteSet) addMember(text string, ignoreCase bool) (rest string, ok bool) {
	if name, rest, isClass := cutClass(text); isClass {
		ranges, known := Classes[name]
		for _, r := range ranges {
			s.addRange(r, ignoreCase)
		}
		return rest, known
	}

	first, rest, ok := cutByte(text)
	s.add(first)
	if len(rest) < 2 || rest[0] != '-' || rest[1] == ']' {
		return rest, ok
	}
	last, rest, ok := cutByte(rest[1:])
	s.addRange(Range{first, last}, ignoreCase)
	return rest, ok
}

// cutClass reads a character class, such as [:alpha:], from the start of text.
func cutClass(text string) (name, rest string, ok bool) {
	text, ok = strings.CutPrefix(text, "[:")
	if !ok {
		return "", "", false
	}
	name, rest, closed := strings.Cut(text, "]")
	name, ok = strings.CutSuffix(name, ":")
	return name, rest, ok && closed
}
