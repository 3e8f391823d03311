package wire

// CallSetBootID has a Linux guest show another boot id until it restarts.
const CallSetBootID Call[BootID, None] = "set-boot-id"

// BootID is a UUID with its hyphens.
type BootID struct {
	ID string
}

// The paths that CallSetBootID uses.
const (
	KernelBootID = "/proc/sys/kernel/random/boot_id"
	// BootIDFile is mounted over KernelBootID.
	BootIDFile = "/run/mirage/boot_id"
	// SpareProc is a second /proc. The kernel lets a user namespace, such as a rootless
	// container's, mount its own only while there is one that nothing covers.
	SpareProc = "/run/mirage/proc"
)
