package qemu

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lima-vm/go-qcow2reader/image/qcow2"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// firmware is a build of EDK II and the empty variable store that goes with it.
type firmware struct {
	code, vars flashImage
	// varsSize is the size of the variable store as a guest sees it.
	varsSize int64
}

// firmwares lists the host's UEFI firmware, best first, from the descriptors that
// distributions install for the purpose (docs/interop/firmware.json in QEMU).
func (h hostFiles) firmwares(arch api.Arch, qemu program) ([]firmware, error) {
	// A build with Secure Boot but no keys starts any system too, so it is the second choice.
	var plain, secure []firmware
	for _, d := range h.descriptors(qemu) {
		if !d.suits(arch) {
			continue
		}
		found, err := h.installedFirmware(d)
		if err != nil {
			continue // Debian 12 describes a build that it does not ship
		}
		if slices.Contains(d.Features, "secure-boot") {
			secure = append(secure, found)
		} else {
			plain = append(plain, found)
		}
	}
	if len(plain)+len(secure) == 0 {
		return nil, errdefs.New(api.CodeMissingDependency,
			"UEFI firmware for %s guests is not installed", arch).
			WithHint("%s", h.installHint(firmwarePackage, arch))
	}
	return append(plain, secure...), nil
}

// descriptors returns those that can be read, in the order of their priority.
func (h hostFiles) descriptors(qemu program) []descriptor {
	const besideBin = "../../share/qemu/firmware"
	dirs := []string{
		h.path("/etc/qemu/firmware"),
		filepath.Join(qemu.binary, besideBin),
		filepath.Join(qemu.target, besideBin),
		h.path("/usr/share/qemu/firmware"),
	}
	var all []descriptor
	for _, dir := range slices.Compact(dirs) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			var d descriptor
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err == nil && json.Unmarshal(data, &d) == nil {
				all = append(all, d)
			}
		}
	}
	return all
}

// installedFirmware fails unless both files of a descriptor are there.
func (h hostFiles) installedFirmware(d descriptor) (firmware, error) {
	found := firmware{code: d.Mapping.Executable, vars: d.Mapping.Template}
	found.code.Filename = h.path(found.code.Filename)
	found.vars.Filename = h.path(found.vars.Filename)
	if _, err := os.Stat(found.code.Filename); err != nil {
		return firmware{}, err
	}
	file, err := os.Open(found.vars.Filename)
	if err != nil {
		return firmware{}, err
	}
	defer file.Close()
	template, err := found.vars.content(file)
	if err != nil {
		return firmware{}, err
	}
	found.varsSize = template.Size()
	return found, nil
}

// descriptor is the JSON file that describes one build of firmware.
type descriptor struct {
	Interfaces []string `json:"interface-types"`
	Features   []string `json:"features"`
	Targets    []target `json:"targets"`
	Mapping    struct {
		Executable flashImage `json:"executable"`
		Template   flashImage `json:"nvram-template"`
	} `json:"mapping"`
}

type target struct {
	Architecture string   `json:"architecture"`
	Machines     []string `json:"machines"`
}

type flashImage struct {
	Filename string `json:"filename"`
	Format   string `json:"format"`
}

func (f flashImage) hasKnownFormat() bool { return f.Format == "raw" || f.Format == "qcow2" }

// content returns what a guest sees of the image, given its open file.
func (f flashImage) content(file *os.File) (*io.SectionReader, error) {
	if f.Format == "raw" {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		return io.NewSectionReader(file, 0, info.Size()), nil
	}
	image, err := qcow2.Open(file, nil)
	if err != nil {
		return nil, err
	}
	if err := image.Readable(); err != nil {
		return nil, err
	}
	return io.NewSectionReader(image, 0, image.Size()), nil
}

// suits reports whether Mirage can boot guests of arch with the firmware.
func (d descriptor) suits(arch api.Arch) bool {
	switch {
	case !slices.Contains(d.Interfaces, "uefi"):
		return false
	case !d.Mapping.Executable.hasKnownFormat(), !d.Mapping.Template.hasKnownFormat():
		return false
	case slices.Contains(d.Features, "enrolled-keys"): // it would not start unsigned systems
		return false
	case slices.Contains(d.Features, "requires-smm"): // Mirage's machines have smm=off
		return false
	}
	return slices.ContainsFunc(d.Targets, func(t target) bool {
		return t.Architecture == archName(arch) && slices.ContainsFunc(t.Machines, isOurMachineType)
	})
}

func isOurMachineType(machine string) bool {
	return strings.HasPrefix(machine, "pc-q35-") || strings.HasPrefix(machine, "virt-")
}
