// Package codesign reads the code signatures of Mac programs, and gives
// mirage-supervisor the entitlement without which it cannot make a VM.
package codesign

import (
	"crypto/sha256"
	"debug/macho"
	"encoding/binary"
	"io"
	"os"
	"regexp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// The format is that of cs_blobs.h in Apple's kernel. All of it is big-endian.
const (
	loadCodeSignature = 0x1d

	magicRequirement  = 0xfade0c00
	magicDirectory    = 0xfade0c02
	magicSignature    = 0xfade0cc0
	magicEntitlements = 0xfade7171

	hashTypeOffset = 37
	hashSHA256     = 2

	maxSignature = 16 << 20
)

// Signature is what Mirage needs to know of a program's code signature.
type Signature struct {
	// Hash is the cdhash, by which macOS knows this one build.
	Hash [20]byte
	// Virtualization says that the program is entitled to make VMs.
	Virtualization bool
}

// Read returns the signature of a Mach-O program for one architecture.
func Read(path string) (Signature, error) {
	file, err := os.Open(path)
	if err != nil {
		return Signature{}, err
	}
	defer file.Close()
	program, err := macho.NewFile(file)
	if err != nil {
		return Signature{}, errdefs.New(api.CodeCorrupt, "%s is not a Mac program: %w", path, err)
	}
	for _, load := range program.Loads {
		command := load.Raw()
		if len(command) < 16 || program.ByteOrder.Uint32(command) != loadCodeSignature {
			continue
		}
		offset, size := program.ByteOrder.Uint32(command[8:]), program.ByteOrder.Uint32(command[12:])
		data, err := io.ReadAll(io.NewSectionReader(file, int64(offset), min(int64(size), maxSignature)))
		if err != nil {
			return Signature{}, err
		}
		if signature, ok := parse(data); ok {
			return signature, nil
		}
	}
	return Signature{}, errdefs.New(api.CodeCorrupt, "%s has no readable code signature", path).WithHint("Build it again with `make build`.")
}

func parse(data []byte) (signature Signature, ok bool) {
	magic, all := blobAt(data, 0)
	if magic != magicSignature || len(all) < 12 {
		return signature, false
	}
	index := all[12:]
	for range min(int(binary.BigEndian.Uint32(all[8:])), len(index)/8, 64) {
		switch magic, blob := blobAt(all, binary.BigEndian.Uint32(index[4:])); {
		case magic == magicDirectory && len(blob) > hashTypeOffset && blob[hashTypeOffset] == hashSHA256:
			sum := sha256.Sum256(blob)
			signature.Hash, ok = [20]byte(sum[:]), true
		case magic == magicEntitlements:
			signature.Virtualization = regexp.MustCompile(`<key>` + regexp.QuoteMeta(virtualization) + `</key>\s*<true\s*/>`).Match(blob)
		}
		index = index[8:]
	}
	return signature, ok
}

// blobAt returns a blob with its header, or nothing if it does not fit in data.
func blobAt(data []byte, offset uint32) (magic uint32, blob []byte) {
	if int(offset)+8 > len(data) {
		return 0, nil
	}
	blob = data[offset:]
	size := int(binary.BigEndian.Uint32(blob[4:]))
	if size > len(blob) {
		return 0, nil
	}
	return binary.BigEndian.Uint32(blob), blob[:size]
}

// Requirement returns the compiled form of `cdhash H"…"`, which only this build meets.
func (s Signature) Requirement() []byte {
	const size, expression, opCDHash = 40, 1, 8
	var blob []byte
	for _, word := range []uint32{magicRequirement, size, expression, opCDHash, uint32(len(s.Hash))} {
		blob = binary.BigEndian.AppendUint32(blob, word)
	}
	return append(blob, s.Hash[:]...)
}
