package api

// Content says what a text in an argument is. The audit trail and a fleet go by it. Every
// such argument declares it in the tag holds, unless it is a name or has an enum.
type Content string

// The kinds of content.
const (
	// HoldsText is logged, without whatever looks like a credential.
	HoldsText Content = "text"
	// HoldsData is never logged. Only its size is.
	HoldsData Content = "data"
	// HoldsEnv is KEY=VALUE, of which only the key is logged.
	HoldsEnv Content = "env"
	// HoldsCommand is a shell line, and HoldsArgv a program with its arguments. They are
	// logged without the credentials that well-known options take.
	HoldsCommand Content = "command"
	HoldsArgv    Content = "argv"
	// HoldsService is NAME=COMMAND, whose command is logged as a shell line is.
	HoldsService Content = "service"
	// HoldsHostPath names a file of the host that runs the VM. So in a fleet the caller
	// has to name that host. The tag keyword gives a value that is no path.
	HoldsHostPath Content = "host_path"
	// HoldsVolume is a value of --volume. It counts as HoldsHostPath if its source is a path.
	HoldsVolume Content = "volume"
	// HoldsFrontPath names a file of the caller's own machine, also in a fleet.
	HoldsFrontPath Content = "front_path"
)
