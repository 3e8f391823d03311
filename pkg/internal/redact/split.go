package redact

import "strings"

// span is a range of bytes.
type span struct{ start, end int }

func (s span) of(text string) string { return text[s.start:s.end] }

// group returns where group n of a regular expression matched, given the indexes of the match.
// It is empty for a group that took no part.
func group(match []int, n int) span {
	if match[2*n] < 0 {
		return span{}
	}
	return span{start: match[2*n], end: match[2*n+1]}
}

// splitLine is a shell line, taken apart.
type splitLine struct {
	// commands are the words of each simple command, without their quotes.
	commands [][]*word
	// substitutions are the contents of $(…) and `…`. They are no part of the word
	// around them, so that a command cannot hide by posing as a password.
	substitutions []*word
	// sources says where in the line each byte of each word came from.
	sources map[*word][]span
}

// splitter reads as much of the shell's syntax as it takes to find words. Unlike a
// shell's parser it accepts any text, since a line may be cut short, mistyped, or
// part of an error message.
type splitter struct {
	splitLine
	line string
	at   int

	command []*word
	// The word being read. It may be empty, as '' is.
	inWord bool
	text   []byte
	from   []span
}

func split(line string) splitLine {
	s := splitter{line: line}
	s.sources = map[*word][]span{}
	for s.at < len(line) {
		switch line[s.at] {
		case ' ', '\t', '\r':
			s.endWord()
			s.at++
		case '\n', ';', '&', '|', '(', ')':
			s.endCommand()
			s.at++
		case '<', '>':
			s.readRedirection()
		case '\'':
			s.readSingleQuoted()
		case '"':
			s.readDoubleQuoted()
		default:
			s.readCharacter(false)
		}
	}
	s.endCommand()
	return s.splitLine
}

// take consumes size bytes, and adds the last of them to the word. An escape has size 2.
func (s *splitter) take(size int) {
	s.inWord = true
	s.text = append(s.text, s.line[s.at+size-1])
	s.from = append(s.from, span{s.at, s.at + size})
	s.at += size
}

func (s *splitter) endWord() {
	if !s.inWord {
		return
	}
	w := newWord(string(s.text))
	s.command = append(s.command, w)
	s.sources[w] = s.from
	s.inWord = false
	s.text = nil
	s.from = nil
}

func (s *splitter) endCommand() {
	s.endWord()
	if len(s.command) > 0 {
		s.commands = append(s.commands, s.command)
	}
	s.command = nil
}

// readRedirection makes a word of an operator such as >, >& or <<<.
func (s *splitter) readRedirection() {
	s.endWord()
	for s.at < len(s.line) && strings.IndexByte("<>&", s.line[s.at]) >= 0 {
		s.take(1)
	}
	s.endWord()
}

func (s *splitter) readSingleQuoted() {
	s.inWord = true
	s.at++
	for s.at < len(s.line) && s.line[s.at] != '\'' {
		s.take(1)
	}
	s.at++
}

func (s *splitter) readDoubleQuoted() {
	s.inWord = true
	s.at++
	for s.at < len(s.line) && s.line[s.at] != '"' {
		s.readCharacter(true)
	}
	s.at++
}

// readCharacter reads a byte, an escape or a command substitution.
func (s *splitter) readCharacter(quoted bool) {
	rest := s.line[s.at:]
	switch {
	case strings.HasPrefix(rest, "\\\n"):
		s.at += len("\\\n")
	case strings.HasPrefix(rest, "\\\r\n"):
		s.at += len("\\\r\n")
	case rest[0] == '\\' && len(rest) > 1 && (!quoted || strings.IndexByte("\"\\$`", rest[1]) >= 0):
		s.take(2)
	case strings.HasPrefix(rest, "$("):
		s.readSubstitution("$(", ')')
	case rest[0] == '`':
		s.readSubstitution("`", '`')
	default:
		s.take(1)
	}
}

func (s *splitter) readSubstitution(opening string, closing byte) {
	s.inWord = true
	s.at += len(opening)
	start := s.at
	var from []span
	nested := 0
	for ; s.at < len(s.line); s.at++ {
		if s.line[s.at] == closing && nested <= 0 {
			break
		}
		switch s.line[s.at] {
		case '(':
			nested++
		case ')':
			nested--
		}
		from = append(from, span{s.at, s.at + 1})
	}
	w := newWord(s.line[start:s.at])
	s.substitutions = append(s.substitutions, w)
	s.sources[w] = from
	s.at++
}
