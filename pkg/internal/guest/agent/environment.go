package agent

import (
	"slices"
	"strings"
)

// environment is a list of KEY=VALUE in which no key repeats.
type environment []string

func (e environment) index(key string) int {
	return slices.IndexFunc(e, func(variable string) bool {
		return len(variable) > len(key) && variable[len(key)] == '=' && variable[:len(key)] == key
	})
}

func (e environment) get(key string) (string, bool) {
	if i := e.index(key); i >= 0 {
		return e[i][len(key)+1:], true
	}
	return "", false
}

func (e *environment) set(variables ...string) {
	for _, variable := range variables {
		key, _, _ := strings.Cut(variable, "=")
		if i := e.index(key); i >= 0 {
			(*e)[i] = variable
		} else {
			*e = append(*e, variable)
		}
	}
}

func (e *environment) setDefault(key, value string) {
	if e.index(key) < 0 {
		*e = append(*e, key+"="+value)
	}
}
