// Package sanitize takes out of a mounted copy of a guest's disk what must not leave this
// host: Mirage's certificate authority and, from an image that is published, all that is
// private to one machine. A guest wrote the files, so no path leads out of the mount.
package sanitize

// Kind is a kind of private content.
type Kind string

// The kinds. An export removes only Authority, and a push removes them all.
const (
	Authority     Kind = "authority"
	HostKey       Kind = "ssh_host_key"
	CloudInit     Kind = "cloud_init"
	MachineID     Kind = "machine_id"
	RandomSeed    Kind = "random_seed"
	LoginPassword Kind = "login_password"
)

// Item is a file or folder with private content.
type Item struct {
	Kind Kind
	Path string
}

// Cleaner cleans one file system.
type Cleaner struct {
	// Publish removes every kind. Without it, all but the authority is only reported.
	Publish bool
	// NoAgent says that no agent will make new SSH host keys in the image's VMs.
	NoAgent bool
	// IsPublic, if set, reports whether a file or folder is already in what the image is published
	// on top of. Removing it would then hide nothing. The authority goes all the same.
	IsPublic func(path string) bool
	// BeforeWrite, if set, is called before each change.
	BeforeWrite func() error

	// Removed and Kept say what was found. A list of certificates that only lost the
	// authority counts as removed.
	Removed, Kept []Item

	// deleted are the files and links that were there only for the authority.
	deleted []string
}
