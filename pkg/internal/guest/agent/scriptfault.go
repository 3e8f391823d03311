package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/textfile"
)

// This file says what is wrong with a program that exists, but that the kernel or a shell
// calls "not found".

const (
	byteOrderMark = string(textfile.UTF8)
	// headSize covers a #! line, and the name of the loader in the usual ELF program.
	headSize = 4 << 10

	windowsLineEnds = "it has Windows line ends (CRLF), so lines end in a stray \\r. " +
		"Convert it with `sed -i 's/\\r$//' FILE`, and in Git add `*.sh text eol=lf` to .gitattributes"
)

// findFault returns why the file at path cannot be run from dir, or nothing if it sees no reason.
func findFault(path, dir string) string {
	head := readHead(path)
	if fault := findTextFault(head, false); fault != "" {
		return fault
	}
	if interpreter := interpreterOf(head); isMissing(interpreter, dir) {
		return fmt.Sprintf("its interpreter %.200q is missing. Install that, or change the #! line",
			interpreter)
	}
	if loader := loaderOf(head); isMissing(loader, dir) {
		return fmt.Sprintf("its dynamic loader %.200q is missing. "+
			"It was built for another C library or architecture than the image has", loader)
	}
	return ""
}

// findTextFault looks at how a script was saved. Unless isShellScript says that a shell reads
// it, only a file that begins with #! counts as a script.
func findTextFault(head string, isShellScript bool) string {
	encoding := textfile.EncodingOf([]byte(head))
	firstLine, _, _ := strings.Cut(string(textfile.Decode([]byte(head))), "\n")
	if !isShellScript && !strings.HasPrefix(firstLine, "#!") {
		return ""
	}
	hasCRLF := strings.HasSuffix(firstLine, "\r")
	// To other interpreters only the #! line matters, but a shell trips over any such line.
	if isShellScript || slices.ContainsFunc(strings.Fields(strings.TrimPrefix(firstLine, "#!")), isShell) {
		hasCRLF = strings.Contains(head, "\r\n") && !strings.Contains(head, "\x00")
	}
	switch {
	case encoding.IsUTF16():
		return "it is saved as UTF-16. Save it as UTF-8 without a byte-order mark, with LF line ends"
	case encoding == textfile.UTF8 && hasCRLF:
		return "it begins with a byte-order mark (BOM), and has Windows line ends (CRLF). " +
			"Save it as UTF-8 without the mark, with LF line ends"
	case encoding == textfile.UTF8:
		return "it begins with a byte-order mark (BOM), which spoils its first line. " +
			"Save it as UTF-8 without the mark"
	case hasCRLF:
		return windowsLineEnds
	}
	return ""
}

// lacksInterpreterLine reports whether a file is executable text without a #! line. A shell that
// is to start such a file reads it as a script of its own.
func lacksInterpreterLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&0o111 == 0 {
		return false
	}
	head := readHead(path)
	return !strings.HasPrefix(head, "#!") && !strings.Contains(head, "\x00")
}

// readHead returns the start of a regular file, or nothing.
func readHead(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, headSize)
	size, _ := file.Read(head)
	return string(head[:size])
}

func isMissing(path, dir string) bool {
	if path == "" {
		return false
	}
	_, err := os.Stat(inFolder(dir, path))
	return errors.Is(err, fs.ErrNotExist)
}

func inFolder(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// interpreterOf returns the program that a #! line names.
func interpreterOf(head string) string {
	line, _, _ := strings.Cut(head, "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	if words := strings.Fields(line); isScript && len(words) > 0 {
		return words[0]
	}
	return ""
}

// loaderOf returns the dynamic loader that a 64-bit little-endian ELF program names. The
// package debug/elf would add much to the agent's size.
func loaderOf(head string) string {
	const (
		headerSize, entrySize = 64, 56
		interpreterEntry      = 3
	)
	if !strings.HasPrefix(head, "\x7fELF\x02\x01") || len(head) < headerSize {
		return ""
	}
	data, order := []byte(head), binary.LittleEndian
	// from returns what head holds from the offset that a field gives.
	from := func(field []byte) []byte { return data[min(order.Uint64(field), uint64(len(data))):] }
	entries := from(data[32:])
	for count := order.Uint16(data[56:]); count > 0 && len(entries) >= entrySize; count-- {
		if order.Uint32(entries) == interpreterEntry {
			if name, _, isWhole := strings.Cut(string(from(entries[8:])), "\x00"); isWhole {
				return name
			}
		}
		entries = entries[entrySize:]
	}
	return ""
}
