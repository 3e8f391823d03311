package wire

// CallHome asks for a user's home folder.
const CallHome Call[AskHome, Home] = "home"

// AskHome names a user as Exec.User does.
type AskHome struct {
	User string
}

// Home is the folder that ~ stands for, and what else sshd would look up for a session. An older
// agent gives only Dir.
type Home struct {
	Dir string
	// Missing says that there is no such folder.
	Missing bool
	// User is the account's name, if the guest lists one.
	User string
	// Shell is the user's own or else the best there is, and empty if the guest has none.
	Shell string
}
