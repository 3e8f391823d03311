package agent

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// The agent does not see which files a command starts. So after a failure it looks at those
// that the command's line or its error messages name.

const (
	// maxMessages is how much of the end of a command's errors is searched.
	maxMessages = 4 << 10
	// maxSuspects bounds the files, and the folders, that are looked at after one command.
	maxSuspects = 8
	// exitShellError is what a shell exits with after a syntax error or an unknown option.
	exitShellError = 2
)

// suspect is a name that may be that of a script which failed.
type suspect struct {
	name string
	// readByShell says that a shell was given the file, so its #! line does not matter.
	readByShell bool
}

// explainFailure names a script that failed because of how it was saved, or a program whose
// interpreter is missing. It touches no file unless the exit code or a message points that way.
func (p *program) explainFailure(code int, messages string) string {
	suspects := suspectsInMessages(messages)
	couldNotRun := code == wire.ExitNotFound || code == wire.ExitNotExecutable || code == exitShellError
	if !couldNotRun && len(suspects) == 0 {
		return ""
	}
	started, dirs := suspectsInCommands(splitCommands(p.argv))
	if couldNotRun {
		suspects = append(suspects, started...)
	}

	defer spareproc.Reserve()() // The files may be in a mount that the agent itself serves.
	dirs = append([]string{"."}, dirs[:min(len(dirs), maxSuspects)]...)
	for _, s := range suspects[:min(len(suspects), maxSuspects)] {
		for _, dir := range dirs {
			if fault := p.examine(s, inFolder(p.dir, dir)); fault != "" {
				return fmt.Sprintf("%.200s: %s", wire.Printable(s.name), fault)
			}
		}
	}
	if couldNotRun && namesCarriageReturn(messages) {
		return "a name ends in a stray \\r, so the command or a script that it starts " +
			"has Windows line ends (CRLF). Convert them to LF"
	}
	return ""
}

// examine returns the fault of a suspect, as a command that runs in dir would find it.
func (p *program) examine(s suspect, dir string) string {
	path := inFolder(dir, s.name)
	if s.readByShell {
		return findTextFault(readHead(path), true)
	}
	if !strings.Contains(s.name, "/") {
		path, _ = p.lookPath(s.name)
	}
	if lacksInterpreterLine(path) {
		return findTextFault(readHead(path), true)
	}
	return findFault(path, dir)
}

// suspectsInMessages reads what shells and make print, such as "sh: 1: ./build.sh: not found"
// and "build.sh: line 2: $'\r': command not found".
func suspectsInMessages(messages string) (suspects []suspect) {
	for line := range strings.Lines(messages) {
		fields := messageFields(line)
		complaint := slices.IndexFunc(fields, isComplaint)
		if complaint < 1 {
			continue
		}
		// The field before the complaint is what could not be run. The first is who tried.
		suspects = append(suspects, suspect{name: fields[complaint-1]})
		isSpoilt := hasCarriageReturn(line) || strings.Contains(line, byteOrderMark)
		if isSpoilt || strings.HasSuffix(fields[0], ".sh") {
			suspects = append(suspects, suspect{name: fields[0], readByShell: true})
		}
	}
	return slices.Compact(suspects)
}

func messageFields(line string) []string { return strings.Split(strings.TrimSpace(line), ": ") }

func isComplaint(field string) bool {
	switch strings.ToLower(field) {
	case "not found", "command not found", "no such file or directory", "cannot execute",
		"bad interpreter", "syntax error":
		return true
	}
	return false
}

// namesCarriageReturn reports whether something was not found whose name has a CR.
func namesCarriageReturn(messages string) bool {
	for line := range strings.Lines(messages) {
		if hasCarriageReturn(line) && slices.ContainsFunc(messageFields(line), isComplaint) {
			return true
		}
	}
	return false
}

// hasCarriageReturn looks for one that is raw or quoted. That at the end is a terminal's.
func hasCarriageReturn(message string) bool {
	message = strings.TrimRight(message, "\r\n")
	return strings.Contains(message, "\r") || strings.Contains(message, `\r`) ||
		strings.Contains(message, "^M")
}

// splitCommands returns the words of each simple command in an argv, which may be a shell
// with its line. It guesses: it expands nothing, and quotes only keep a word together.
func splitCommands(argv []string) (commands [][]string) {
	isShellLine := len(argv) > 2 && isShell(argv[0]) &&
		strings.HasPrefix(argv[1], "-") && strings.HasSuffix(argv[1], "c")
	if !isShellLine {
		return [][]string{argv}
	}
	line := argv[2]
	if line == "--" && len(argv) > 3 {
		line = argv[3]
	}
	var words []string
	var word strings.Builder
	var quote rune
	for _, r := range line + "\n" {
		switch {
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '\'' || r == '"'):
			quote = r
		case quote != 0 || !strings.ContainsRune(" \t\n;&|()`", r):
			word.WriteRune(r)
		default:
			if word.Len() > 0 {
				words = append(words, word.String())
				word.Reset()
			}
			if r != ' ' && r != '\t' && len(words) > 0 {
				commands = append(commands, words)
				words = nil
			}
		}
	}
	return commands
}

// suspectsInCommands returns what the commands start, and the folders that they change to.
func suspectsInCommands(commands [][]string) (suspects []suspect, dirs []string) {
	for _, words := range commands {
		words = slices.DeleteFunc(slices.Clone(words), isOptionOrPrefix)
		switch {
		case len(words) == 0:
		case len(words) > 1 && words[0] == "cd":
			dirs = append(dirs, words[1])
		case len(words) > 1 && (isShell(words[0]) || words[0] == "." || words[0] == "source"):
			suspects = append(suspects, suspect{name: words[1], readByShell: true})
		default:
			suspects = append(suspects, suspect{name: words[0]})
		}
	}
	return suspects, dirs
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "ksh", "zsh"}, filepath.Base(program))
}

// isOptionOrPrefix reports whether a word may stand before the name of what is started.
func isOptionOrPrefix(word string) bool {
	prefixes := []string{"exec", "env", "sudo", "nohup", "time", "if", "then", "else", "do", "!", "{"}
	return strings.HasPrefix(word, "-") || strings.Contains(word, "=") || slices.Contains(prefixes, word)
}
