package plan

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Plan is a checked Spec, with all that it leaves open decided.
type Plan struct {
	hypervisor.Spec
	// CreateNVRAM says that the EFI variable store has yet to be made. Making
	// it again would forget the boot entries of the installed system.
	CreateNVRAM bool
	// MAC is nil for a machine without a network card.
	MAC     net.HardwareAddr
	Drives  []Drive
	Folders []Folder
	// Screen is the zero value for a machine without a screen.
	Screen vm.Display
	// Inputs lists each kind of keyboard and pointer that the machine has.
	Inputs []Input
	// Entropy adds a random number device.
	Entropy bool
}

// Drive is a disk image and the way it is attached.
type Drive struct {
	Path     string
	ReadOnly bool
	USB      bool
	// Cached forces the host's page cache, without which the framework has
	// corrupted Linux file systems.
	Cached bool
	Flush  Flush
	// Serial is empty for a disk that needs none.
	Serial string
}

// Flush is what the host does when a guest flushes a disk.
type Flush int

const (
	// FlushNever ignores the flush.
	FlushNever Flush = iota
	// FlushToDrive hands the data to the host's drive, which may keep it in its cache.
	FlushToDrive
	// FlushToMedium also has the drive write out its cache.
	FlushToMedium
)

// Folder is a host folder under a virtiofs tag.
type Folder struct {
	Tag, Path string
	ReadOnly  bool
}

// Input is a kind of keyboard and pointer.
type Input int

// The kinds of input.
const (
	USBInput Input = iota
	// MacInput, unlike USBInput, is known to survive a save and a restore.
	MacInput
)

// PixelsPerInch keeps a macOS guest at one pixel a point.
const PixelsPerInch = 80

// Make plans the machine of spec.
func (m Mac) Make(spec hypervisor.Spec) (Plan, error) {
	if err := m.check(spec.Hardware); err != nil {
		return Plan{}, err
	}
	if err := checkIdentity(spec); err != nil {
		return Plan{}, err
	}
	macGuest := spec.Hardware.Boot == vm.BootMacOS
	plan := Plan{Spec: spec, Screen: spec.Hardware.Display, Entropy: !macGuest}
	if macGuest {
		// macOS does not come up properly without a screen.
		plan.Screen = cmp.Or(plan.Screen, vm.SystemOf(api.MacOS).Display)
	}
	macInput := macGuest && major(m.Release) >= macKeyboardSince
	switch {
	case macInput && spec.Hardware.Extras.VNC:
		// The VNC server is known to work only where the USB devices are there too.
		plan.Inputs = []Input{USBInput, MacInput}
	case macInput:
		plan.Inputs = []Input{MacInput}
	case plan.Screen != vm.Display{}:
		plan.Inputs = []Input{USBInput}
	}
	for _, step := range []func() error{plan.boot, plan.network, plan.drives, plan.folders} {
		if err := step(); err != nil {
			return Plan{}, err
		}
	}
	return plan, nil
}

// checkIdentity is needed because vz panics on an empty identifier, and silently accepts
// any other bytes. Real identifiers are binary property lists.
func checkIdentity(spec hypervisor.Spec) error {
	magic := []byte("bplist")
	if !bytes.HasPrefix(spec.Identity.Machine, magic) {
		err := errdefs.New(api.CodeCorrupt, "%s has no valid machine identifier", spec.Name)
		if spec.Hardware.Boot == vm.BootMacOS {
			return err.WithHint("Delete identity.machine from its vm.json to get a new one. " +
				"macOS may then show Setup Assistant.")
		}
		return err.WithHint("Give it a new one by cloning it while stopped: "+
			"`mirage clone %s NEW` (vm_clone).", spec.Name)
	}
	if spec.Hardware.Boot == vm.BootMacOS && !bytes.HasPrefix(spec.Identity.Model, magic) {
		return errdefs.New(api.CodeCorrupt, "%s has no valid Mac hardware model", spec.Name).
			WithHint("Install macOS again with `mirage create NEW --ipsw latest` (vm_create).")
	}
	return nil
}

func (p *Plan) boot() error {
	switch p.Hardware.Boot {
	case vm.BootKernel:
		p.Cmdline = strings.TrimSpace("console=hvc0 " + p.Cmdline)
		return checkKernel(p.Kernel, p.Hardware.Arch)
	case vm.BootEFI:
		_, err := os.Stat(p.NVRAM)
		if errors.Is(err, fs.ErrNotExist) {
			p.CreateNVRAM = true
			return nil
		}
		return err
	case vm.BootMacOS:
		_, err := os.Stat(p.NVRAM)
		return err
	default:
		return errdefs.New(api.CodeUnsupported, "%q is not a way to boot", p.Hardware.Boot)
	}
}

// checkKernel refuses a packed arm64 kernel, on which the framework fails with
// nothing but an internal error.
func checkKernel(path string, arch api.Arch) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	const magicOffset = 0x38 // in the header of an arm64 Linux image
	var magic [4]byte
	if _, err := file.ReadAt(magic[:], magicOffset); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if arch == api.ARM64 && string(magic[:]) != "ARMd" {
		return errdefs.New(api.CodeCorrupt, "%s is not an uncompressed arm64 kernel", path)
	}
	return nil
}

func (p *Plan) network() error {
	if p.Frames == nil && p.Bridge == "" {
		return nil
	}
	address, err := net.ParseMAC(p.Identity.MAC)
	if err != nil || len(address) != 6 {
		return errdefs.New(api.CodeCorrupt, "%s has no valid MAC address: %q", p.Name, p.Identity.MAC)
	}
	p.MAC = address
	return nil
}

func (p *Plan) drives() error {
	macGuest := p.Hardware.Boot == vm.BootMacOS
	for _, disk := range p.Disks {
		if disk.Overlay {
			return errdefs.New(api.CodeUnsupported,
				"%s is a qcow2 disk, and Virtualization.framework reads only raw ones", disk.Path).
				WithHint("Move a VM between hosts with `mirage export` (vm_export) and `mirage import` (vm_import), " +
					"which convert its disk.")
		}
		drive := Drive{Path: disk.Path, ReadOnly: disk.ReadOnly, Cached: !macGuest, Flush: FlushToDrive}
		drive.Serial = disk.Serial
		switch {
		case disk.Scratch:
			drive.Flush = FlushNever
		case macGuest:
			drive.Flush = FlushToMedium
		}
		p.Drives = append(p.Drives, drive)
	}
	if p.ISO != "" {
		iso := Drive{Path: p.ISO, ReadOnly: true, USB: true, Cached: true, Flush: FlushToDrive}
		p.Drives = append(p.Drives, iso)
	}
	return nil
}

func (p *Plan) folders() error {
	for i, share := range p.Shares {
		if len(share.Hide) > 0 {
			return errdefs.New(api.CodeUnsupported,
				"Virtualization.framework cannot hide paths in the shared folder %s", share.Host).
				WithHint("Mount a narrower folder, " +
					"or copy the files in with `mirage cp --exclude` (file_copy).")
		}
		folder := Folder{Tag: hypervisor.ShareTag(i), Path: share.Host, ReadOnly: share.ReadOnly}
		p.Folders = append(p.Folders, folder)
	}
	return nil
}
