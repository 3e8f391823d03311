// Package envfile reads environment variables from the files that people write
// for Docker, dotenv and the shell. It expands nothing: a $ in a password stays.
package envfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// MaxSize is about the most that Linux lets a program's environment be.
const MaxSize = 1 << 20

// Read returns the variables of a file as KEY=VALUE. A line with only a name
// takes its value from lookup, and is dropped if there is none.
func Read(path string, lookup func(key string) (string, bool)) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the env file: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(file), MaxSize+1))
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "reading the env file: %w", err)
	}
	if len(text) > MaxSize {
		return nil, errdefs.New(api.CodeLimitExceeded, "the env file %s is larger than 1 MiB", path).
			WithHint("Copy large values in as files, with `mirage cp` (file_copy).")
	}
	variables, line, err := parse(string(text), lookup)
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "%s, line %d: %w", path, line, err).
			WithHint("Write one KEY=VALUE a line, in UTF-8, with quotes around a value that spans lines.")
	}
	return variables, nil
}

// parse also returns the line of its error. No error quotes the file, which may
// hold secrets.
func parse(text string, lookup func(string) (string, bool)) (variables []string, line int, err error) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	lineOf := func(rest string) int {
		return 1 + strings.Count(text[:len(text)-len(rest)], "\n")
	}
	if at := strings.IndexByte(text, 0); at >= 0 {
		err := errors.New("it holds a NUL byte, as UTF-16 without a byte-order mark would")
		return nil, lineOf(text[at:]), err
	}
	for rest := text; rest != ""; {
		variable, after, err := parseEntry(rest, lookup)
		if err != nil {
			return nil, lineOf(rest), err
		}
		if variable != "" {
			variables = append(variables, variable)
		}
		rest = after
	}
	return variables, 0, nil
}

// parseEntry reads the first line of text, and more if a quoted value goes on.
func parseEntry(text string, lookup func(string) (string, bool)) (variable, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	if isComment(line) {
		return "", rest, nil
	}
	name, value, assigned := strings.Cut(line, "=")
	if uncommented := cutComment(name); uncommented != name {
		// The = is part of a comment.
		name = uncommented
		assigned = false
	}
	key, err := parseKey(name)
	if err != nil {
		return "", "", err
	}
	if !assigned {
		inherited, isSet := lookup(key)
		if !isSet {
			return "", rest, nil
		}
		return key + "=" + inherited, rest, nil
	}
	trimmed := strings.TrimLeftFunc(value, isBlank)
	if !strings.HasPrefix(trimmed, `"`) && !strings.HasPrefix(trimmed, "'") {
		return key + "=" + strings.TrimFunc(cutComment(value), isBlank), rest, nil
	}
	openingQuote := len(line) - len(trimmed)
	value, rest, err = parseQuoted(text[openingQuote:])
	if err != nil {
		return "", "", fmt.Errorf("the value of %s %w", key, err)
	}
	return key + "=" + value, rest, nil
}

func parseKey(name string) (string, error) {
	words := strings.FieldsFunc(name, isBlank)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	isForbidden := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-:", r)
	}
	if len(words) != 1 || strings.ContainsFunc(words[0], isForbidden) {
		return "", errors.New("it does not start with the name of a variable")
	}
	return words[0], nil
}

// escapes are what a backslash means between double quotes. Before any other
// character it stands for itself, as in a Windows path.
var escapes = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', '"': '"', '\\': '\\', '$': '$', '`': '`'}

// parseQuoted reads from an opening quote to the end of the closing one's line.
func parseQuoted(text string) (value, rest string, err error) {
	var unquoted []byte
	quote := text[0]
	for i := 1; i < len(text); i++ {
		char := text[i]
		if char == quote {
			tail, rest, _ := strings.Cut(text[i+1:], "\n")
			if !isComment(tail) {
				return "", "", errors.New("goes on after its closing quote")
			}
			return string(unquoted), rest, nil
		}
		if char == '\\' && quote == '"' && i+1 < len(text) {
			if escaped, ok := escapes[text[i+1]]; ok {
				char = escaped
				i++
			}
		}
		unquoted = append(unquoted, char)
	}
	return "", "", errors.New("has no closing quote")
}

// isComment is true of an empty line too.
func isComment(line string) bool {
	line = strings.TrimLeftFunc(line, isBlank)
	return line == "" || line[0] == '#'
}

// cutComment drops a # that follows a space, and all after it.
func cutComment(text string) string {
	text, _, _ = strings.Cut(text, " #")
	text, _, _ = strings.Cut(text, "\t#")
	return text
}

// isBlank also accepts U+FEFF. textfile drops the byte-order mark at the start of a file,
// but joining two files leaves one in the middle.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }
