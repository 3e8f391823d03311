package dockerfile

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

// scope is what all stages of one build share.
type scope struct {
	escape rune
	budget *budget
	// buildArgs are the caller's values.
	buildArgs *variables
	// globals are the automatic arguments, and those that are declared before the first FROM.
	globals  *variables
	proxyEnv []string
}

// proxyArguments reach each RUN without an ARG, in both upper and lower case.
var proxyArguments = []string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"}

func (f *File) newScope(options Options) (*scope, error) {
	buildArgs, err := parseBuildArgs(options.BuildArgs)
	if err != nil {
		return nil, err
	}
	s := &scope{
		escape:    f.escape,
		budget:    &budget{},
		buildArgs: buildArgs,
		globals:   newVariables(),
		proxyEnv:  proxyEnv(buildArgs),
	}
	automatic := slices.Concat(
		platformArguments("BUILD", options.HostArch),
		platformArguments("TARGET", cmp.Or(options.Arch, options.HostArch)),
		[]string{"TARGETSTAGE=" + cmp.Or(options.Target, f.stages[len(f.stages)-1].name, "default")},
	)
	for _, entry := range automatic {
		key, _, _ := strings.Cut(entry, "=")
		if value, given := buildArgs.Get(key); given {
			entry = key + "=" + value
		}
		s.globals.put(entry)
	}
	for _, global := range f.globals {
		command, err := parseAs[*instructions.ArgCommand](global.node)
		if err != nil {
			return nil, f.errorAt(global.line, err)
		}
		if err := s.declare(command, s.globals); err != nil {
			return nil, f.errorAt(global.line, err)
		}
	}
	return s, nil
}

func parseBuildArgs(entries []string) (*variables, error) {
	buildArgs := newVariables()
	for _, entry := range entries {
		// The value is left out of messages, because people do pass passwords this way.
		key, value, hasValue := strings.Cut(entry, "=")
		if key == "" || !hasValue {
			return nil, invalid("the build argument %.100q needs a name and a value", key).
				WithHint("Write it as KEY=VALUE.")
		}
		if !utf8.ValidString(entry) || strings.Contains(entry, "\x00") {
			return nil, invalid("the build argument %.100q is not text", key).WithHint("Give it as UTF-8.")
		}
		if err := buildArgs.set(key, value); err != nil {
			return nil, err
		}
	}
	return buildArgs, nil
}

func proxyEnv(buildArgs *variables) []string {
	// Of two spellings, the one in lower case sorts last, and wins.
	values := map[string]string{}
	for _, key := range buildArgs.Keys() {
		values[strings.ToUpper(key)], _ = buildArgs.Get(key)
	}
	var env []string
	for _, key := range proxyArguments {
		if value := values[key]; value != "" {
			env = append(env, key+"="+value, strings.ToLower(key)+"="+value)
		}
	}
	return env
}

func (s *scope) expander(visible *variables) expander {
	return expander{escape: s.escape, variables: visible, budget: s.budget}
}

// declare applies an ARG. A value comes from the caller, or else the default, or else the global
// argument of that name. Without any, the variable stays as it is.
func (s *scope) declare(command *instructions.ArgCommand, visible *variables) error {
	for _, argument := range command.Args {
		value, found := s.buildArgs.Get(argument.Key)
		switch {
		case found:
		case argument.Value != nil:
			expanded, err := s.expander(visible).word(*argument.Value)
			if err != nil {
				return err
			}
			value, found = expanded, true
		default:
			value, found = s.globals.Get(argument.Key)
		}
		if !found {
			continue
		}
		if err := s.budget.spend(len(value)); err != nil {
			return err
		}
		if err := visible.set(argument.Key, value); err != nil {
			return err
		}
	}
	return nil
}
