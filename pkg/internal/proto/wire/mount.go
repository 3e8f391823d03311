package wire

import "github.com/mirage/mirage/pkg/internal/proto/remotefs"

// CallMount mounts a host folder, or takes over a mount that is the same. After
// the reply, its byte streams carry package remotefs for as long as they last.
const CallMount Call[Mount, None] = "mount"

// Mount is all that a guest is told of a mount. The host enforces the rest.
type Mount struct {
	Host, Guest string
	ReadOnly    bool
	// Hide matters only to the agent in an older saved memory, which mounts afresh,
	// and so breaks open files, if this is not what it was told before.
	Hide []string
	// Outcomes are those of the latest changes that this host made on earlier streams.
	// An agent that still waits for one of them does not ask for that change again.
	Outcomes []remotefs.Outcome
	// IsFile says that Host is a single file. An agent that lacks CallArrangeMounts ignores it.
	IsFile bool
}

// CallMountLocalDir has a path in a mount show the guest's own disk.
const CallMountLocalDir Call[LocalDir, None] = "mount.local"

// LocalDir names a local folder.
type LocalDir struct {
	Guest string
}

// CallArrangeMounts ends a series of calls that mount, in which outer mounts came first. The
// agent then unmounts the inner mounts that Setup left out, and puts back those whose outer
// mount has come or gone. An agent that has this call can also mount single files.
const CallArrangeMounts Call[ArrangeMounts, None] = "mount.arrange"

// ArrangeMounts says which mounts the agent can enter without waiting.
type ArrangeMounts struct {
	// Served are the guest paths of the mounts that the host is serving.
	Served []string
}

// CallHoldMounts readies mounts for the loss of the host's handles, as in a save.
// By its reply they send no requests, and each open file can do without its handle.
// They carry on when the call's stream ends.
const CallHoldMounts Call[HoldMounts, None] = "mount.hold"

// HoldMounts names mounts by their paths in the guest.
type HoldMounts struct {
	Dirs []string
}
