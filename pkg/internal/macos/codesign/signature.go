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

	// A signature has a header that ends with a count of blobs, and then an index of them.
	// Each entry of the index is a type and an offset.
	headerSize     = 12
	indexEntrySize = 8

	maxSignature = 16 << 20
	maxBlobs     = 64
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
		offset := int64(program.ByteOrder.Uint32(command[8:]))
		size := int64(program.ByteOrder.Uint32(command[12:]))
		data, err := io.ReadAll(io.NewSectionReader(file, offset, min(size, maxSignature)))
		if err != nil {
			return Signature{}, err
		}
		if signature, ok := parse(data); ok {
			return signature, nil
		}
	}
	return Signature{}, errdefs.New(api.CodeCorrupt, "%s has no readable code signature", path).
		WithHint("Build it again with `make build`.")
}

// parse reads a signature. It reports false unless that has a code directory with SHA-256.
func parse(data []byte) (signature Signature, ok bool) {
	magic, all := blobAt(data, 0)
	if magic != magicSignature || len(all) < headerSize {
		return Signature{}, false
	}
	count := int(binary.BigEndian.Uint32(all[8:]))
	index := all[headerSize:]
	for i := range min(count, len(index)/indexEntrySize, maxBlobs) {
		offset := binary.BigEndian.Uint32(index[i*indexEntrySize+4:])
		magic, blob := blobAt(all, offset)
		switch {
		case magic == magicDirectory && usesSHA256(blob):
			sum := sha256.Sum256(blob)
			signature.Hash = [20]byte(sum[:]) // a cdhash is cut to 20 bytes
			ok = true
		case magic == magicEntitlements:
			signature.Virtualization = grantsVirtualization(blob)
		}
	}
	return signature, ok
}

func usesSHA256(directory []byte) bool {
	return len(directory) > hashTypeOffset && directory[hashTypeOffset] == hashSHA256
}

func grantsVirtualization(entitlements []byte) bool {
	pattern := `<key>` + regexp.QuoteMeta(virtualization) + `</key>\s*<true\s*/>`
	return regexp.MustCompile(pattern).Match(entitlements)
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
	const (
		size       = 40 // five words and the hash
		expression = 1  // the kind of requirement
		opCDHash   = 8
	)
	var blob []byte
	for _, word := range []uint32{magicRequirement, size, expression, opCDHash, uint32(len(s.Hash))} {
		blob = binary.BigEndian.AppendUint32(blob, word)
	}
	return append(blob, s.Hash[:]...)
}
