package dockerfile

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/mirage/mirage/pkg/internal/vm"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// state is a stage between two instructions.
type state struct {
	scope *scope
	// config is the image's configuration, except that env has its variables.
	config vm.Config
	env    *variables
	// visible is what an instruction sees: env, and the build arguments that are in scope.
	visible *variables
	// hasCmd says that this stage has a CMD of its own, which an ENTRYPOINT leaves alone.
	hasCmd bool
}

// newState begins a stage on a base, whose build arguments it inherits if that is another stage.
func newState(scope *scope, base vm.Config, inherited *variables) *state {
	s := &state{scope: scope, config: cloneConfig(base), env: newVariables(), visible: inherited.clone()}
	s.config.Container.OnBuild = nil
	if dir := base.Process.Dir; dir != "" {
		s.config.Process.Dir = path.Join("/", dir)
	}
	for _, entry := range base.Process.Env {
		s.env.put(entry)
	}
	if _, found := s.env.Get("PATH"); !found {
		s.env.put(defaultPath)
	}
	for _, entry := range s.env.list {
		s.visible.put(entry)
	}
	return s
}

// snapshot returns a configuration that later instructions do not change.
func (s *state) snapshot() (vm.Config, error) {
	s.config.Process.Env = s.env.list
	process, container := s.config.Process, s.config.Container
	// The entry of a map takes about four times the room of one in a list.
	entries := len(s.visible.list) + 4*len(s.config.Labels)
	for _, list := range listsOf(&process, &container) {
		entries += len(*list)
	}
	if container.Healthcheck != nil {
		entries += len(container.Healthcheck.Test)
	}
	if err := s.scope.budget.spend(entries * entryCost); err != nil {
		return vm.Config{}, err
	}
	return cloneConfig(s.config), nil
}

func listsOf(process *vm.Process, container *vm.Container) []*[]string {
	return []*[]string{
		&process.Env, &process.Entrypoint, &process.Cmd,
		&container.ExposedPorts, &container.Volumes, &container.Shell, &container.OnBuild,
	}
}

// cloneConfig copies all that an instruction can change.
func cloneConfig(config vm.Config) vm.Config {
	for _, list := range listsOf(&config.Process, &config.Container) {
		*list = slices.Clone(*list)
	}
	config.Labels = maps.Clone(config.Labels)
	if config.Container.Healthcheck != nil {
		check := *config.Container.Healthcheck
		check.Test = slices.Clone(check.Test)
		config.Container.Healthcheck = &check
	}
	return config
}

// apply turns an instruction into a step. The sources are those that it names with from.
func (s *state) apply(next instruction, sources map[string]Source) (Step, error) {
	command, err := parseAs[instructions.Command](next.node)
	if err != nil {
		return Step{}, err
	}
	if err := s.expand(command); err != nil {
		return Step{}, syntaxError(err)
	}
	step := Step{Line: next.line, Text: next.text()}
	switch command := command.(type) {
	case *instructions.RunCommand:
		step.Run, err = s.run(command, sources)
	case *instructions.CopyCommand:
		step.Copy, err = s.copy(command, sources[command.From])
	case *instructions.AddCommand:
		step.Copy, err = s.add(command)
	case *instructions.WorkdirCommand:
		step.Mkdir = s.changeDir(command.Path)
	default:
		err = s.configure(command)
	}
	if err != nil {
		return Step{}, err
	}
	step.Config, err = s.snapshot()
	return step, err
}

// expand replaces the variables in the parts of an instruction where BuildKit does.
func (s *state) expand(command instructions.Command) error {
	// The default of an ARG is expanded only if it is used.
	if _, isArg := command.(*instructions.ArgCommand); isArg {
		return nil
	}
	expand := s.scope.expander(s.visible)
	if words, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := words.Expand(expand.word); err != nil {
			return err
		}
	}
	if documents, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok {
		return documents.ExpandRaw(expand.document)
	}
	return nil
}

func (s *state) dir() string { return cmp.Or(s.config.Process.Dir, "/") }

// absolute returns a clean path, which starts from the working folder if it was relative.
func (s *state) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(s.dir(), name)
}

func (s *state) changeDir(name string) *Mkdir {
	dir := s.absolute(name)
	s.config.Process.Dir = dir
	if dir == "/" {
		return nil
	}
	return &Mkdir{Path: dir, User: s.config.Process.User}
}

// argv returns the words of a command, with the stage's shell before one that was written as a line.
func (s *state) argv(command instructions.ShellDependantCmdLine) []string {
	if !command.PrependShell {
		return command.CmdLine
	}
	return s.withShell(strings.Join(command.CmdLine, " "))
}

func (s *state) withShell(line string) []string {
	if shell := s.config.Container.Shell; len(shell) > 0 {
		return append(slices.Clone(shell), line)
	}
	return []string{"/bin/sh", "-c", line}
}
