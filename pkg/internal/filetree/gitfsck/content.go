package gitfsck

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// ContentCheck returns the check for a file of this name. It is nil unless Git obeys such a file.
func ContentCheck(name string) func(content []byte) error {
	switch {
	case spells(name, dotGitModules):
		return checkModules
	case spells(name, dotGitAttributes):
		return checkAttributes
	default:
		return nil
	}
}

// checkAttributes refuses the lines that overflow the parser of older versions of Git.
func checkAttributes(content []byte) error {
	const maxLine = 2047
	for line := range bytes.SplitSeq(content, []byte("\n")) {
		if len(line) > maxLine {
			return fmt.Errorf("it has a line of more than %d bytes", maxLine)
		}
	}
	return nil
}

func checkModules(content []byte) error {
	config, err := gitrepo.ParseConfig(content)
	if err != nil {
		return err
	}
	for _, setting := range config {
		section, submodule, name := setting.Split()
		if section != "submodule" || setting.Key == section+"."+name {
			continue
		}
		if err := checkModuleSetting(submodule, name, setting.Value); err != nil {
			return fmt.Errorf("the submodule %.200q %w", submodule, err)
		}
	}
	return nil
}

func checkModuleSetting(submodule, name, value string) error {
	switch {
	case submodule == "" || climbs(submodule) || hasControl(submodule):
		return errors.New("has a name that leads out of .git/modules")
	case name == "path" && (strings.HasPrefix(value, "-") || climbs(value) || hasControl(value)):
		return errors.New("has a dangerous path")
	case name == "url" && !isSafeURL(value):
		return errors.New("has a dangerous URL")
	case name == "update" && strings.HasPrefix(value, "!"):
		return errors.New("is updated by a command")
	}
	return nil
}

func isSeparator(r rune) bool     { return r == '/' || r == '\\' }
func climbs(path string) bool     { return slices.Contains(strings.FieldsFunc(path, isSeparator), "..") }
func hasControl(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }

// isSafeURL refuses what a program would take for an option, and what would make a
// credential helper answer for another host.
func isSafeURL(address string) bool {
	lower := strings.ToLower(address)
	hidesNewline := strings.Contains(lower, "%0a") || strings.Contains(lower, "%0d")
	if hidesNewline || hasControl(address) || strings.HasPrefix(address, "-") {
		return false
	}
	if rest, climbed := cutRelative(address); climbed {
		return !strings.HasPrefix(rest, ":") && !strings.HasPrefix(rest, "/")
	}
	scheme, rest, _ := strings.Cut(lower, ":")
	switch scheme {
	case "ext":
		return !strings.HasPrefix(rest, ":")
	case "http", "https", "ftp", "ftps":
		if inner, namesHelper := strings.CutPrefix(rest, ":"); namesHelper {
			lower = inner
		}
		parsed, err := url.Parse(lower)
		return err == nil && parsed.Scheme != "" && parsed.Hostname() != ""
	default:
		return true
	}
}

// cutRelative takes each leading ./ and ../ off a URL, and reports whether it met a ../.
func cutRelative(address string) (rest string, climbed bool) {
	for {
		end := strings.IndexFunc(address, isSeparator)
		if end < 0 || (address[:end] != "." && address[:end] != "..") {
			return address, climbed
		}
		climbed = climbed || address[:end] == ".."
		address = address[end+1:]
	}
}
