package mcpinstall

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const subcommand = "mcp"

// update returns the entry that starts server, and names what it keeps of the old
// one. Whatever server does not give anew stays: a person may have put it there to
// limit the agent.
func update(old entry, server Server) (updated entry, kept []string, err error) {
	updated = entry{command: server.Command, args: slices.Clone(old.args)}
	own := 0 // where Mirage's own arguments begin
	if isWrapper(old, server) {
		updated.command = old.command
		own = ownArguments(old.args)
		if own < 0 && len(server.Flags) > 0 {
			return entry{}, nil, errors.New("its entry starts Mirage through another command, in which --" +
				server.Flags[0].Name + " cannot be set")
		}
		if own < 0 {
			own = len(old.args)
		}
		wrapper := append([]string{old.command}, old.args[:own]...)
		kept = append(kept, "the command "+strings.Join(wrapper, " "))
	} else if !slices.Contains(old.args, subcommand) {
		updated.args = slices.Insert(updated.args, 0, subcommand)
	}

	for _, flag := range server.Flags {
		updated.args = slices.Concat(updated.args[:own], withFlag(updated.args[own:], flag))
	}
	kept = append(kept, flagsNotGiven(old.args[own:], server.Flags)...)
	for _, name := range old.others {
		givenAnew := slices.ContainsFunc(server.Env, func(pair string) bool {
			return strings.HasPrefix("env."+pair, name+"=")
		})
		if !givenAnew {
			kept = append(kept, name)
		}
	}
	return updated, kept, nil
}

// isWrapper reports whether an entry starts Mirage through another program, such as
// ssh, sudo or a script.
func isWrapper(old entry, server Server) bool {
	if old.command == "" || isMirage(old.command) || old.command == server.Command {
		return false
	}
	if len(old.args) > 0 && old.args[0] != subcommand {
		return true
	}
	// Only the client can resolve a variable, a whole command line or a relative path.
	isRelative := strings.Contains(old.command, "/") && !filepath.IsAbs(old.command)
	if isRelative || strings.ContainsAny(old.command, "$ ") {
		return true
	}
	// A command that no longer exists is replaced.
	_, err := exec.LookPath(old.command)
	return err == nil
}

func isMirage(path string) bool { return filepath.Base(path) == "mirage" }

// ownArguments returns where "mcp" and its flags begin in a wrapper's arguments, or -1.
func ownArguments(args []string) int {
	for i := 1; i < len(args); i++ {
		if args[i] == subcommand && isMirage(args[i-1]) {
			return i
		}
	}
	if len(args) > 0 && args[0] == subcommand {
		return 0
	}
	return -1
}

// withFlag sets a flag wherever it stands, in either spelling, or else adds it.
func withFlag(args []string, flag Flag) []string {
	args = slices.Clone(args)
	name := "--" + flag.Name
	found := false
	for i := 0; i < len(args); i++ {
		switch {
		case strings.HasPrefix(args[i], name+"="):
			args[i] = name + "=" + flag.Value
			found = true
		case args[i] == name && i+1 < len(args):
			args[i+1] = flag.Value
			found = true
		case args[i] == name:
			return append(args, flag.Value)
		}
	}
	if found {
		return args
	}
	return append(args, name, flag.Value)
}

// flagsNotGiven returns the flags in args, each with its value, less the given ones.
func flagsNotGiven(args []string, given []Flag) []string {
	var flags []string
	for i, word := range args {
		name, _, hasValue := strings.Cut(word, "=")
		isGiven := slices.ContainsFunc(given, func(flag Flag) bool { return name == "--"+flag.Name })
		if !strings.HasPrefix(word, "-") || isGiven {
			continue
		}
		next := i + 1
		nextIsValue := next < len(args) &&
			!strings.HasPrefix(args[next], "-") &&
			next != slices.Index(args, subcommand)
		if !hasValue && nextIsValue {
			word += " " + args[next]
		}
		flags = append(flags, word)
	}
	return flags
}
