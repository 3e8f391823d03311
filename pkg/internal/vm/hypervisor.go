package vm

// Hypervisor describes a hypervisor as it is installed here.
type Hypervisor struct {
	Driver      string
	Accelerator string
	// MacRelease is the host's version of macOS, such as 15.3.1. It is empty elsewhere.
	MacRelease string
	// Emulated says that the guest runs without the processor's isolation.
	Emulated bool
	// Transport is how the agent of a guest that boots now is reached: vsock or serial.
	Transport string
	// TransportReason completes the sentence "It is used because ...".
	TransportReason string
	// Notices tell the user of any downgrade, and how to undo it.
	Notices []string
	// Fingerprint changes whenever saved memories may stop being restorable.
	Fingerprint string
	// OtherFingerprints are those of memories that can be restored too, though a new VM
	// would get other devices. Machines of a driver that lists any implement hypervisor.Reporter.
	OtherFingerprints []string
	// Overlays says that the driver reads qcow2 chains, and implements hypervisor.Redirector.
	// Otherwise its disks are raw, and are cloned whole.
	Overlays bool
	// Program is the path of the hypervisor's program, if it has one.
	Program string
	// CannotSave says why this host saves no guest's memory, even if its machines implement
	// hypervisor.Saver. It is empty if the host does.
	CannotSave string
	// MTU is the largest IP packet that the guest's network card can carry.
	MTU int
}
