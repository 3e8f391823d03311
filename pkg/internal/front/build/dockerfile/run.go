package dockerfile

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

func (s *state) run(command *instructions.RunCommand, sources map[string]Source) (*Run, error) {
	run := &Run{
		Argv:      s.argv(command.ShellDependantCmdLine),
		Env:       slices.Clone(s.visible.list),
		ProxyEnv:  slices.Clone(s.scope.proxyEnv),
		User:      s.config.Process.User,
		Dir:       s.dir(),
		NoNetwork: instructions.GetNetwork(command) == instructions.NetworkNone,
	}
	if len(command.Files) > 0 {
		var line string
		line, run.Script = withDocuments(strings.Join(command.CmdLine, " "), command.Files)
		run.Argv = s.withShell(line)
	}
	if len(run.Argv) == 0 {
		return nil, invalid("RUN has no command")
	}
	for _, word := range run.Argv {
		if len(word) > maxVariable {
			return nil, tooLarge("the command is longer than %d KiB", (maxVariable+1)>>10).
				WithHint("Linux gives no program so long an argument. Use a here-document that begins with #!.")
		}
	}
	for _, written := range instructions.GetMounts(command) {
		mount, err := s.mount(written, sources)
		if err != nil {
			return nil, err
		}
		run.Mounts = append(run.Mounts, mount)
	}
	return run, nil
}

// withDocuments returns what the shell is to run, and the script if that is what it runs.
func withDocuments(line string, documents []instructions.ShellInlineFile) (command, script string) {
	if parser.MustParseHeredoc(line) == nil {
		// The line has more than a here-document, so the shell reads them itself.
		parts := []string{line}
		for _, document := range documents {
			parts = append(parts, document.Data+document.Name)
		}
		return strings.Join(parts, "\n"), ""
	}
	content := documents[0].Data
	if documents[0].Chomp {
		content = parser.ChompHeredocContent(content)
	}
	if strings.HasPrefix(content, "#!") {
		return ScriptPath, content
	}
	return content, ""
}

func (s *state) mount(written *instructions.Mount, sources map[string]Source) (Mount, error) {
	from, known := sources[written.From]
	if written.From != "" && !known && sources != nil {
		// BuildKit has removed quotes or escapes since the name was looked up.
		return Mount{}, invalid("the from of a mount must be a plain name, such as %.100q", written.From)
	}
	mount := Mount{Type: MountType(written.Type), Target: s.absolute(written.Target), ReadOnly: written.ReadOnly}
	switch written.Type {
	case instructions.MountTypeBind:
		mount.From = from
		mount.Path = path.Join("/", written.Source)
	case instructions.MountTypeCache:
		mount.ID = cmp.Or(written.CacheID, path.Clean(written.Target))
		mount.Mode = 0o755
		mount.Path = "/"
		if written.From != "" && written.From != scratch {
			mount.From = from
			mount.Path = path.Join("/", written.Source)
		}
	case instructions.MountTypeTmpfs:
		mount.Size = written.SizeLimit
	case instructions.MountTypeSecret:
		if err := fillSecret(&mount, written); err != nil {
			return Mount{}, err
		}
	default:
		return Mount{}, errSSHMount()
	}
	if mount.Target == "/" {
		return Mount{}, invalid("a %s mount cannot cover /", mount.Type).
			WithHint("Give it a target such as target=/src. A relative one starts from the WORKDIR.")
	}
	mount.UID = numberOr(written.UID, 0)
	mount.GID = numberOr(written.GID, 0)
	mount.Mode = numberOr(written.Mode, mount.Mode)
	if mount.Mode > 0o7777 {
		return Mount{}, invalid("the mode of a mount is %o, and may be at most 7777", mount.Mode)
	}
	return mount, nil
}

func fillSecret(mount *Mount, written *instructions.Mount) error {
	mount.ID = cmp.Or(written.Source, written.CacheID, path.Base(written.Target))
	mount.Mode = 0o400
	mount.ReadOnly = true
	mount.Required = written.Required
	if written.Env != nil {
		mount.Variable = cmp.Or(*written.Env, mount.ID)
		if strings.Contains(mount.Variable, "=") {
			return invalid("%.100q cannot be the name of a variable", mount.Variable)
		}
	}
	switch {
	case written.Target != "":
	case written.Env != nil:
		mount.Target = ""
	default:
		mount.Target = path.Join("/run/secrets", path.Base(mount.ID))
	}
	return nil
}

// numberOr narrows a number that BuildKit has read as one of 32 bits.
func numberOr(number *uint64, fallback uint32) uint32 {
	if number == nil {
		return fallback
	}
	return uint32(*number)
}
