package hint

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// mention is a place where a text names a command or a flag.
type mention struct {
	// typed is what a person sees, and words are the same as a shell would split them.
	typed string
	words []string
	// isCommand tells a command from a flag. name is its tool, if it has one, or its argument.
	isCommand bool
	name      string
	// with has the arguments that the text gives after the tool's name.
	with string
}

const (
	// A word in single quotes may be a guest's file name, and so hold anything.
	shellWord  = "(?:'[^']*'|\\\\'|[^\\s'`])+"
	shellWords = "(?:'[^']*'|\\\\'|[^\\n'`])*"
	flagWord   = `--?[a-z][a-z-]*`

	quotedText     = `"(?:[^"\\\n]|\\.)*"`
	commandAndTool = "(`mirage " + shellWords + "`)" + `(?: \(([a-z]+_[a-z_]+)(?: with ([^()]+))?\))?`
	flagsInTicks   = "`" + flagWord + shellWords + "`"
	plainFlag      = `\B` + flagWord + "(?: " + shellWord + ")??"
	flagAndArg     = "(" + flagsInTicks + "|" + plainFlag + `) \(([a-z_]+)\)`
)

// The patterns are compiled at their first use, since most commands print no hint.
var (
	mentionPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(quotedText + "|" + commandAndTool + "|" + flagAndArg)
	})
	wordPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(shellWord) })
)

// replaceMentions returns text with each mention replaced by what render makes of it.
func replaceMentions(text string, render func(mention) string) string {
	if !strings.ContainsAny(text, "`(") {
		return text
	}
	return mentionPattern().ReplaceAllStringFunc(text, func(match string) string {
		parts := mentionPattern().FindStringSubmatch(match)
		command, tool, with, flag, argument := parts[1], parts[2], parts[3], parts[4], parts[5]
		if command != "" {
			words := wordPattern().FindAllString(command, -1)[1:]
			return render(mention{typed: command, words: words, isCommand: true, name: tool, with: with})
		}
		words := wordPattern().FindAllString(flag, -1)
		if flag == "" || !slices.Contains(argumentsFor(words[0]), argument) {
			return match
		}
		return render(mention{typed: flag, words: words, name: argument})
	})
}

// renamedFlags has the flags whose argument is not named after them.
var renamedFlags = map[string]string{
	"--all":       "replace_all",
	"--args":      "use_entrypoint",
	"--disk-size": "disk_mb",
	"--name":      "new_name",
	"--on":        "host",
	"-d":          "background",
	"-w":          "cwd",
}

// argumentsFor returns the names that a flag's argument may have, the likeliest first.
func argumentsFor(flag string) []string {
	name := strings.ReplaceAll(strings.TrimLeft(flag, "-"), "-", "_")
	names := []string{name, name + "s", name + "_mb", name + "_s"}
	if renamed, ok := renamedFlags[flag]; ok {
		return slices.Insert(names, 0, renamed)
	}
	return names
}
