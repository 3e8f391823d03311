package dockerfile

import (
	_ "crypto/sha256" // The digest package knows only the hashes that are linked.
	_ "crypto/sha512"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/opencontainers/go-digest"
	mode "github.com/tonistiigi/dchapes-mode"
)

func (s *state) copy(command *instructions.CopyCommand, from Source) (*Copy, error) {
	if slices.ContainsFunc(command.SourcePaths, isURL) || slices.ContainsFunc(command.SourcePaths, isGitSource) {
		return nil, invalid("COPY cannot download").WithHint("Use ADD for a URL.")
	}
	return s.completeCopy(command.SourcesAndDest, &Copy{
		From:     from,
		Chown:    command.Chown,
		Chmod:    command.Chmod,
		Excludes: command.ExcludePatterns,
		Parents:  command.Parents,
	})
}

func (s *state) add(command *instructions.AddCommand) (*Copy, error) {
	if slices.ContainsFunc(command.SourcePaths, isGitSource) {
		return nil, errGitSource()
	}
	if command.Checksum != "" {
		if len(command.SourcePaths) != 1 || !isURL(command.SourcePaths[0]) {
			return nil, invalid("ADD --checksum needs exactly one source, which is a URL")
		}
		if _, err := digest.Parse(command.Checksum); err != nil {
			return nil, invalid("%.200q is not a checksum", command.Checksum).
				WithHint("Write sha256: and then the 64 digits that sha256sum prints.")
		}
	}
	return s.completeCopy(command.SourcesAndDest, &Copy{
		Chown:       command.Chown,
		Chmod:       command.Chmod,
		Excludes:    command.ExcludePatterns,
		Checksum:    command.Checksum,
		UnpackPaths: command.Unpack == nil || *command.Unpack,
		UnpackURLs:  command.Unpack != nil && *command.Unpack,
	})
}

// completeCopy adds the sources and the destination to the flags of a COPY or an ADD, and checks all.
func (s *state) completeCopy(written instructions.SourcesAndDest, step *Copy) (*Copy, error) {
	if err := checkChmod(step.Chmod); err != nil {
		return nil, err
	}
	if strings.Count(step.Chown, ":") > 1 {
		return nil, invalid("--chown=%.100s is not USER or USER:GROUP", step.Chown)
	}
	for _, source := range written.SourcePaths {
		if !isURL(source) {
			step.Paths = append(step.Paths, source)
			continue
		}
		// The URL is left out of the message, because it may have a password.
		if parsed, err := url.Parse(source); err != nil || parsed.Host == "" {
			return nil, invalid("ADD has a malformed URL").WithHint("Check it, and the variables in it.")
		}
		step.URLs = append(step.URLs, source)
	}
	for _, pattern := range slices.Concat(step.Paths, step.Excludes) {
		if _, err := path.Match(pattern, ""); err != nil && strings.ContainsAny(pattern, "*?[") {
			return nil, invalid("%.200q is a malformed pattern", pattern).
				WithHint("Write [[] for a bracket. A list in JSON needs double quotes and commas.")
		}
	}
	for _, document := range written.SourceContents {
		if name := document.Path; name == "." || name == ".." || strings.Contains(name, "/") {
			return nil, invalid("%.100q cannot name a here-document, because it is no file name", name)
		}
		step.Documents = append(step.Documents, Document{Name: document.Path, Content: document.Data})
	}
	step.Dest = s.absolute(written.DestPath)
	if isWrittenAsFolder(written.DestPath) && step.Dest != "/" {
		step.Dest += "/"
	}
	return step, nil
}

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

func isWrittenAsFolder(dest string) bool {
	_, last := path.Split(dest)
	return last == "" || last == "."
}

func checkChmod(text string) error {
	if text == "" {
		return nil
	}
	bits, err := strconv.ParseUint(text, 8, 32)
	if err != nil {
		_, err = mode.Parse(text)
	}
	if err != nil || bits > 0o7777 {
		return invalid("--chmod=%.100s is not a mode", text).WithHint("Write it as in 755 or u=rwX,go=rX.")
	}
	return nil
}
