package dockerfile

import (
	"maps"
	"slices"
	"strings"
)

// variables is an environment that keeps its order. It implements shell.EnvGetter.
type variables struct {
	// list has entries of the form KEY=VALUE.
	list  []string
	index map[string]int
}

func newVariables() *variables { return &variables{index: map[string]int{}} }

func (v *variables) clone() *variables {
	return &variables{list: slices.Clone(v.list), index: maps.Clone(v.index)}
}

// Get returns the value of a variable.
func (v *variables) Get(key string) (string, bool) {
	i, found := v.index[key]
	if !found {
		return "", false
	}
	_, value, _ := strings.Cut(v.list[i], "=")
	return value, true
}

// Keys returns the names of the variables.
func (v *variables) Keys() []string { return slices.Sorted(maps.Keys(v.index)) }

// put adds or replaces an entry of the form KEY=VALUE.
func (v *variables) put(entry string) {
	key, _, _ := strings.Cut(entry, "=")
	if i, found := v.index[key]; found {
		v.list[i] = entry
		return
	}
	v.index[key] = len(v.list)
	v.list = append(v.list, entry)
}

// set is put for what a Dockerfile gives, which has to be checked.
func (v *variables) set(key, value string) error {
	if key == "" || strings.Contains(key, "=") {
		return invalid("%.100q cannot be the name of a variable", key)
	}
	entry := key + "=" + value
	if len(entry) > maxVariable {
		return tooLarge("the variable %.100q is longer than %d KiB", key, (maxVariable+1)>>10).
			WithHint("Linux gives no program so long a variable. Put the value in a file.")
	}
	v.put(entry)
	return nil
}
