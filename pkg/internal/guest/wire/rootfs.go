package wire

// CallPackRoot has a Linux guest send its root file system as a tar that keeps
// everything a container image can hold. The reply follows the bytes.
const CallPackRoot Call[None, None] = "pack-root"
