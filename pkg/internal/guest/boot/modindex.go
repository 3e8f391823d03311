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
		// Where the name would have to start rules out nearly every line cheaply.
		if end := strings.LastIndex(file, ".ko") - len(name); end < 0 || end > 0 && file[end-1] != '/' || moduleName(file) != name {
			continue
		}
		order := append([]string{file}, strings.Fields(needs)...)
		slices.Reverse(order)
		return order
	}
	return nil
}

// aliased returns the modules that serve any of the aliases, from the text of
// modules.alias.
func aliased(table string, aliases ...string) (names []string) {
	var buses []string
	for _, alias := range aliases {
		// No pattern has a wildcard this early.
		if bus := alias[:min(len(alias), 3)]; bus != "" && !slices.Contains(buses, bus) {
			buses = append(buses, bus)
		}
	}
	for _, bus := range buses {
		for rest := table; ; {
			at := strings.Index(rest, "alias "+bus)
			if at < 0 {
				break
			}
			var line string
			line, rest, _ = strings.Cut(rest[at+len("alias "):], "\n")
			pattern, name, _ := strings.Cut(line, " ")
			matches := func(alias string) bool {
				matched, _ := path.Match(pattern, alias)
				return matched
			}
			if slices.ContainsFunc(aliases, matches) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
