package hostfs

import (
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Within reports whether path is folder or lies under it, however the host lets
// either be spelled. Both are clean and absolute, and need not exist.
func Within(path, folder string) bool {
	// By default APFS ignores case, and how accents are encoded.
	fold := func(name string) string { return norm.NFD.String(cases.Fold().String(name)) }
	return withinOnMac(path, folder, "/System/Volumes/Data", fold)
}
