package wire

import "github.com/mirage/mirage/pkg/internal/vm"

// The calls that show host folders in a guest.
const (
	// CallMount mounts a folder, or takes over a mount that is the same. After
	// the reply, its byte streams carry package remotefs for as long as they last.
	CallMount Call[vm.Mount, None] = "mount"
	// CallKeepMounts unmounts every folder but those named.
	CallKeepMounts Call[KeepMounts, None] = "mount.keep"
)

// KeepMounts names folders in the guest.
type KeepMounts struct{ Dirs []string }
