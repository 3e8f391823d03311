package programs

import (
	"debug/elf"
	"slices"
)

// isStatic reports whether an ELF program runs without a dynamic loader.
func isStatic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(segment *elf.Prog) bool {
		return segment.Type == elf.PT_INTERP
	})
}
