package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"path"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// module is what the indexes need to know of one .ko file.
type module struct {
	// path is relative to /lib/modules/RELEASE.
	path                                string
	depends, softdeps, aliases, exports []string
}

// moduleName is the kernel's name for the module in a file.
func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".")
	return strings.ReplaceAll(name, "-", "_")
}

func parseModule(file string, data []byte) (*module, error) {
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "it is not a kernel module: %w", err)
	}
	m := &module{path: file}
	if section := object.Section(".modinfo"); section != nil {
		info, err := section.Data()
		if err != nil {
			return nil, errdefs.New(api.CodeCorrupt, "its .modinfo is damaged: %w", err)
		}
		m.readInfo(string(info))
	}
	if object.Section("__ksymtab_strings") != nil {
		symbols, err := object.Symbols()
		if err != nil {
			return nil, errdefs.New(api.CodeCorrupt, "its symbols are damaged: %w", err)
		}
		for _, symbol := range symbols {
			if name, ok := strings.CutPrefix(symbol.Name, "__ksymtab_"); ok {
				m.exports = append(m.exports, name)
			}
		}
	}
	return m, nil
}

func (m *module) readInfo(info string) {
	for entry := range strings.SplitSeq(info, "\x00") {
		key, value, _ := strings.Cut(entry, "=")
		if value == "" {
			continue
		}
		switch key {
		case "depends":
			for name := range strings.SplitSeq(value, ",") {
				m.depends = append(m.depends, moduleName(name))
			}
		case "softdep":
			m.softdeps = append(m.softdeps, value)
		case "alias":
			m.aliases = append(m.aliases, value)
		}
	}
}

// stripSignature cuts off a module's signature. Checking it again in the guest would
// prove nothing that the archive's signature has not, and is slow under emulation.
func stripSignature(data []byte) []byte {
	// include/linux/module_signature.h: the signature, 12 bytes that end in its
	// length, and a marker.
	signed, ok := bytes.CutSuffix(data, []byte("~Module signature appended~\n"))
	if !ok || len(signed) < 12 {
		return data
	}
	size := int64(binary.BigEndian.Uint32(signed[len(signed)-4:]))
	if code := section(signed, 0, int64(len(signed))-12-size); code != nil {
		return code
	}
	return data
}
