package boot

import (
	"path"
	"slices"
	"strings"
)

// moduleName is the name of the module in a file. The kernel reads - as _.
func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// loadOrder returns the files of a module and of all it needs, from the text of
// modules.dep, with each file after those it needs. It is nil for an unknown name.
func loadOrder(dep, name string) []string {
	name = strings.ReplaceAll(name, "-", "_")
	for line := range strings.Lines(dep) {
		file, needs, _ := strings.Cut(line, ":")
		if !mayBeFileOf(file, name) || moduleName(file) != name {
			continue
		}
		order := append([]string{file}, strings.Fields(needs)...)
		slices.Reverse(order)
		return order
	}
	return nil
}

// mayBeFileOf reports whether the base name of file is as long as name. That rules out nearly
// every line of modules.dep, and costs less than moduleName.
func mayBeFileOf(file, name string) bool {
	start := strings.LastIndex(file, ".ko") - len(name)
	return start == 0 || (start > 0 && file[start-1] == '/')
}

// modulesForAliases returns the modules that serve any of the aliases, from the text of
// modules.alias. Each line of that is "alias PATTERN MODULE".
func modulesForAliases(table string, aliases ...string) (names []string) {
	// The table is long, so only the lines that begin like one of the aliases are read.
	for _, prefix := range aliasPrefixes(aliases) {
		rest := table
		for {
			at := strings.Index(rest, "alias "+prefix)
			if at < 0 {
				break
			}
			var line string
			line, rest, _ = strings.Cut(rest[at+len("alias "):], "\n")
			pattern, name, _ := strings.Cut(line, " ")
			if matchesAny(pattern, aliases) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// aliasPrefixes returns the distinct beginnings of aliases, such as "pci" and "usb".
func aliasPrefixes(aliases []string) (prefixes []string) {
	const length = 3 // No pattern has a wildcard this early.
	for _, alias := range aliases {
		prefix := alias[:min(len(alias), length)]
		if prefix != "" && !slices.Contains(prefixes, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func matchesAny(pattern string, aliases []string) bool {
	return slices.ContainsFunc(aliases, func(alias string) bool {
		matched, _ := path.Match(pattern, alias)
		return matched
	})
}
