package kernel

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// moduleTree does the work of depmod, which a package leaves to its install
// script and which a Mac does not have.
type moduleTree struct {
	modules map[string]*module
	// The package's own modules.order, modules.builtin and modules.builtin.modinfo.
	order, builtin, builtinInfo string
}

// recordList keeps a file of the package if it is one of the three lists.
func (t *moduleTree) recordList(name string, data []byte) {
	switch name {
	case "modules.order":
		t.order = string(data)
	case "modules.builtin":
		t.builtin = string(data)
	case "modules.builtin.modinfo":
		t.builtinInfo = string(data)
	}
}

// loadOrder returns the named modules and all they depend on, each after its
// dependencies.
func (t *moduleTree) loadOrder(names []string) []*module {
	var (
		order []*module
		seen  = map[string]bool{}
		visit func(names []string)
	)
	visit = func(names []string) {
		for _, name := range names {
			if m := t.modules[name]; m != nil && !seen[name] {
				seen[name] = true
				visit(m.depends)
				order = append(order, m)
			}
		}
	}
	visit(names)
	return order
}

// namesInLinkOrder lists the modules' names in link order, which decides between modules
// that answer to one alias.
func (t *moduleTree) namesInLinkOrder() []string {
	rank := map[string]int{}
	for i, file := range strings.Fields(t.order) {
		rank[moduleName(file)] = i + 1
	}
	// A module that modules.order does not list comes last.
	rankOf := func(name string) int { return cmp.Or(rank[name], math.MaxInt) }
	return slices.SortedFunc(maps.Keys(t.modules), func(a, b string) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), cmp.Compare(a, b))
	})
}

// indexes returns the content of each index by file name. The agent and busybox
// read the text files; kmod, and with it udev, reads only the binary ones.
func (t *moduleTree) indexes() map[string][]byte {
	var dep, alias, softdep, symbols, devname []byte
	var depIndex, aliasIndex, symbolIndex trie
	devices := regexp.MustCompile(`^(c|b)(?:har|lock)-major-(\d+)-(\d+)$`)
	for rank, name := range t.namesInLinkOrder() {
		m := t.modules[name]
		line := t.dependencyLine(name)
		dep = fmt.Appendln(dep, line)
		depIndex.add(name, line, rank)
		for _, pattern := range m.aliases {
			alias = fmt.Appendln(alias, "alias", pattern, name)
			aliasIndex.add(normalizeAlias(pattern), name, rank)
		}
		for _, rule := range m.softdeps {
			softdep = fmt.Appendln(softdep, "softdep", name, rule)
		}
		for _, symbol := range m.exports {
			symbols = fmt.Appendln(symbols, "alias", "symbol:"+symbol, name)
			symbolIndex.add("symbol:"+symbol, name, rank)
		}
		if node := m.deviceNode(devices); node != "" {
			devname = fmt.Appendln(devname, name, node)
		}
	}

	var builtinIndex, builtinAliasIndex trie
	for file := range strings.FieldsSeq(t.builtin) {
		builtinIndex.add(moduleName(file), "", 0)
	}
	for entry := range strings.SplitSeq(t.builtinInfo, "\x00") {
		if name, pattern, ok := strings.Cut(entry, ".alias="); ok {
			builtinAliasIndex.add(normalizeAlias(pattern), name, 0)
		}
	}
	return map[string][]byte{
		"modules.dep":               dep,
		"modules.dep.bin":           depIndex.encode(),
		"modules.alias":             alias,
		"modules.alias.bin":         aliasIndex.encode(),
		"modules.symbols":           symbols,
		"modules.symbols.bin":       symbolIndex.encode(),
		"modules.softdep":           softdep,
		"modules.devname":           devname,
		"modules.builtin.bin":       builtinIndex.encode(),
		"modules.builtin.alias.bin": builtinAliasIndex.encode(),
	}
}

// dependencyLine lists all that a module needs, to be loaded from right to left.
func (t *moduleTree) dependencyLine(name string) string {
	var files []string
	for _, m := range slices.Backward(t.loadOrder([]string{name})) {
		files = append(files, m.path)
	}
	files[0] += ":" // The first is the module itself.
	return strings.Join(files, " ")
}

// deviceNode returns the node whose opening loads the module, as in
// "fuse c10:229", or "".
func (m *module) deviceNode(devices *regexp.Regexp) string {
	const prefix = "devname:"
	i := slices.IndexFunc(m.aliases, func(alias string) bool {
		return strings.HasPrefix(alias, prefix)
	})
	if i < 0 {
		return ""
	}
	name := strings.TrimPrefix(m.aliases[i], prefix)
	for _, alias := range m.aliases {
		if match := devices.FindStringSubmatch(alias); match != nil {
			kind, major, minor := match[1], match[2], match[3]
			return fmt.Sprintf("%s %s%s:%s", name, kind, major, minor)
		}
	}
	return ""
}

// normalizeAlias spells an alias as kmod looks it up: a dash is an underscore,
// except in a range such as [0-9].
func normalizeAlias(alias string) string {
	inRange := false
	return strings.Map(func(r rune) rune {
		inRange = r == '[' || (inRange && r != ']')
		if r == '-' && !inRange {
			return '_'
		}
		return r
	}, alias)
}
