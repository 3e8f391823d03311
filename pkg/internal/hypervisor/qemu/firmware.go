package qemu

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// firmware is a build of EDK II and the empty variable store that goes with it.
type firmware struct{ code, vars string }

// firmware finds UEFI firmware through the descriptors that distributions
// install for the purpose (docs/interop/firmware.json in QEMU).
func (h hostFiles) firmware(arch vm.Arch, binary, nvram string) (firmware, error) {
	store, _ := os.Stat(nvram)
	misfit := false
	for _, dir := range []string{"/etc/qemu/firmware", filepath.Join(binary, "../../share/qemu/firmware"), "/usr/share/qemu/firmware"} {
		entries, _ := os.ReadDir(h.path(dir))
		for _, entry := range entries {
			var d descriptor
			if json.Unmarshal([]byte(h.read(filepath.Join(dir, entry.Name()))), &d) != nil || !d.suits(arch) {
				continue
			}
			found := firmware{h.path(d.Mapping.Executable.Filename), h.path(d.Mapping.Template.Filename)}
			// Debian 12 describes a build that it does not ship.
			_, errCode := os.Stat(found.code)
			template, errVars := os.Stat(found.vars)
			if errCode != nil || errVars != nil {
				continue
			}
			if store == nil || store.Size() == template.Size() {
				return found, nil
			}
			misfit = true
		}
	}
	if misfit {
		return firmware{}, errdefs.New(errdefs.Unsupported, "no UEFI firmware on this host fits the variable store %s", nvram).
			WithHint("It was made by other firmware. Delete that file to start with empty variables.")
	}
	return firmware{}, errdefs.New(errdefs.MissingDependency, "UEFI firmware for %s guests is not installed", arch).
		WithHint("%s", h.installHint(firmwarePackage, arch))
}

func (f firmware) ensureNVRAM(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	template, err := os.Open(f.vars)
	if err != nil {
		return err
	}
	defer template.Close()
	return hostfs.Replace(path, 0o600, func(store *os.File) error {
		_, err := io.Copy(store, template)
		return err
	})
}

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

// suits accepts plain UEFI only: Secure Boot would refuse unsigned systems.
func (d descriptor) suits(arch vm.Arch) bool {
	return slices.Contains(d.Interfaces, "uefi") &&
		d.Mapping.Executable.Format == "raw" && d.Mapping.Template.Format == "raw" &&
		!slices.Contains(d.Features, "enrolled-keys") && !slices.Contains(d.Features, "requires-smm") &&
		slices.ContainsFunc(d.Targets, func(t target) bool {
			return t.Architecture == archName(arch) && slices.ContainsFunc(t.Machines, func(machine string) bool {
				return strings.HasPrefix(machine, "pc-q35-") || strings.HasPrefix(machine, "virt-")
			})
		})
}
