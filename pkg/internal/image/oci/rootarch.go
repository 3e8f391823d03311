package oci

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// programCounts counts the programs of each architecture in a root tar, which does not
// say what it is for.
type programCounts map[api.Arch]int

// count looks at the start of an entry, and returns a reader of all of it.
func (c programCounts) count(header *tar.Header, content io.Reader) io.Reader {
	// The offset of an ELF header's field e_machine, and two of its values.
	const machineAt, x86, arm = 18, 62, 183
	if header.Mode&0o111 == 0 {
		return content
	}
	start := make([]byte, machineAt+2)
	n, _ := io.ReadFull(content, start) // Whoever reads on meets the same error.
	if bytes.HasPrefix(start, []byte("\x7fELF")) {
		switch binary.LittleEndian.Uint16(start[machineAt:]) {
		case x86:
			c[api.AMD64]++
		case arm:
			c[api.ARM64]++
		}
	}
	return io.MultiReader(bytes.NewReader(start[:n]), content)
}

// mostCommon lets the majority decide, since a system may hold a few foreign programs, such
// as an emulator.
func (c programCounts) mostCommon() api.Arch {
	arch := vm.HostArch
	for other, count := range c {
		if count > c[arch] {
			arch = other
		}
	}
	return arch
}
