package systems

import (
	"bytes"
	"errors"
	"fmt"
	"path"

	"github.com/pelletier/go-toml/v2"

	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func parse(text []byte) (Catalog, error) {
	var document struct {
		Format  int     `toml:"format"`
		Systems Catalog `toml:"system"`
	}
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&document)
	// The format is checked first, because a newer one explains any unknown key.
	if document.Format > 1 {
		return nil, fmt.Errorf("it has format %d, which needs a newer Mirage", document.Format)
	}
	if err != nil {
		return nil, withLineNumber(err)
	}
	for i, system := range document.Systems {
		if err := system.check(); err != nil {
			return nil, fmt.Errorf("system %d (%.80q): %w", i+1, system.ID, err)
		}
		if document.Systems.index(system.ID) != i {
			return nil, fmt.Errorf("the id %s appears twice", system.ID)
		}
	}
	return document.Systems, nil
}

// knownKeys are the keys of systems.toml, for suggestions.
var knownKeys = []string{
	"format", "system", "id", "name", "os", "kind", "amd64", "arm64",
	"sums", "file", "url", "digest", "mac_warning",
}

// withLineNumber adds the line to an error of the TOML decoder.
func withLineNumber(err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key := unknown.Errors[0].Key()
		name := key[len(key)-1]
		if matches := suggest.Matches(name, knownKeys); len(matches) > 0 {
			return fmt.Errorf("line %d: unknown key %.80q; did you mean %s?", line, name, matches[0])
		}
		return fmt.Errorf("line %d: unknown key %.80q", line, name)
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

func (s System) check() error {
	switch {
	case vm.CheckName(s.ID) != nil:
		return errors.New("id must be letters, digits, dots, dashes and underscores")
	case !vm.IsKnownOS(s.OS):
		return errors.New("os must be linux, macos or other")
	case !s.kindFitsOS():
		return errors.New("kind must be ipsw for macos, and otherwise disk or iso")
	case len(s.Arches()) == 0:
		return errors.New("it needs a source for amd64 or arm64")
	}
	for _, arch := range s.Arches() {
		source := *s.source(arch)
		isLatestIPSW := s.Kind == IPSW && source == Source{URL: Latest}
		if !source.isListed() && !source.isPinned() && !isLatestIPSW {
			return fmt.Errorf("%s needs either sums and file, or url and a SHA-256 or SHA-512 digest", arch)
		}
	}
	return nil
}

func (s System) kindFitsOS() bool {
	if vm.SystemOf(s.OS).InstalledByHypervisor {
		return s.Kind == IPSW
	}
	return s.Kind == Disk || s.Kind == ISO
}

// isListed reports whether the source has Sums and a valid File, and nothing else.
func (s Source) isListed() bool {
	_, globErr := path.Match(s.File, "")
	return s.Sums != "" && s.File != "" && globErr == nil && s.URL == "" && s.Digest == ""
}

// isPinned reports whether the source has a URL and a valid Digest, and nothing else.
func (s Source) isPinned() bool {
	return s.URL != "" && s.Digest.Valid() && s.Sums == "" && s.File == ""
}
