package dockerfile

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// examine refuses what is wrong with an instruction whatever the variables hold, and notes the
// names that it uses and declares.
func (f *File) examine(node *parser.Node, work *budget) (instruction, instructions.Command, error) {
	command, err := parseAs[instructions.Command](node)
	if err != nil {
		return instruction{}, nil, err
	}
	examined := instruction{node: node, line: node.StartLine}
	switch command := command.(type) {
	case *instructions.RunCommand:
		err = checkRunFlags(command, node.Flags)
		for _, mount := range instructions.GetMounts(command) {
			if mount.From != "" {
				examined.sources = append(examined.sources, mount.From)
			}
		}
	case *instructions.CopyCommand:
		if strings.Contains(command.From, "$") {
			err = invalid("COPY --from cannot use a variable").
				WithHint("Name the image in a stage of its own, as in `FROM $IMAGE AS source`, and copy from that.")
		}
		if command.From != "" {
			examined.sources = []string{command.From}
		}
	case *instructions.AddCommand:
		if command.KeepGitDir != nil || slices.ContainsFunc(command.SourcePaths, isGitSource) {
			err = errGitSource()
		}
	case *instructions.ArgCommand:
		for _, argument := range command.Args {
			examined.arguments = append(examined.arguments, argument.Key)
		}
	}
	if err != nil {
		return instruction{}, nil, err
	}
	return examined, command, f.rehearse(examined, work)
}

// rehearse applies an instruction that has no variables to an empty stage, to find its faults.
func (f *File) rehearse(next instruction, work *budget) error {
	hasVariable := func(document parser.Heredoc) bool { return strings.Contains(document.Content, "$") }
	if strings.Contains(next.node.Original, "$") || slices.ContainsFunc(next.node.Heredocs, hasVariable) {
		return nil
	}
	// The default of an ARG is not read if the caller gives a value.
	if len(next.arguments) > 0 {
		return nil
	}
	empty := &scope{escape: f.escape, budget: work, buildArgs: newVariables(), globals: newVariables()}
	state := newState(empty, vm.Config{}, newVariables())
	// The working folder is not known yet, so no relative path may turn out to be the root.
	state.config.Process.Dir = "."
	_, err := state.apply(next, nil)
	return err
}

func checkRunFlags(run *instructions.RunCommand, flags []string) error {
	switch {
	case slices.Contains(run.FlagsUsed, "security"):
		return unsupported("RUN --security").WithHint("Remove the flag. The step runs in a VM of its own.")
	case slices.Contains(run.FlagsUsed, "device"):
		return unsupported("RUN --device").WithHint("Remove the flag. A build cannot use the host's devices.")
	case instructions.GetNetwork(run) == instructions.NetworkHost:
		return unsupported("RUN --network=host").
			WithHint("Remove the flag. The step has the network that the build's rules allow.")
	}
	// BuildKit reads a mount's type only when it expands the flag, which may have variables elsewhere.
	for _, flag := range flags {
		options, isMount := strings.CutPrefix(strings.ToLower(flag), "--mount=")
		if isMount && slices.Contains(strings.Split(options, ","), "type=ssh") {
			return errSSHMount()
		}
	}
	return nil
}

func errSSHMount() error {
	return unsupported("RUN --mount=type=ssh").
		WithHint("Fetch over HTTPS with a token from --mount=type=secret, or put the files in the context.")
}

func errGitSource() error {
	return unsupported("ADD of a Git repository").
		WithHint("Use `RUN git clone`, or ADD the URL of an archive with --unpack.")
}

var gitSource = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(?:git|ssh)://|[\w-]+@[a-zA-Z0-9.-]+:|https?://[^/?#]*/[^?#]*\.git(?:[?#]|$))`)
})

func isGitSource(source string) bool { return gitSource().MatchString(source) }

// checkFrontend accepts Docker's own frontend, in any version and from any mirror.
func checkFrontend(reference string) error {
	repository, _, _ := strings.Cut(reference, "@")
	if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
		repository = repository[:colon]
	}
	if strings.HasSuffix("/"+strings.TrimSuffix(repository, "-upstream"), "/docker/dockerfile") {
		return nil
	}
	return unsupported("the frontend %.200q", reference).
		WithHint("Only docker/dockerfile is built in. If this is a standard Dockerfile, remove its syntax line.")
}
