package wire

// CallHome asks for a user's home folder.
const CallHome Call[AskHome, Home] = "home"

// AskHome names a user as Exec.User does.
type AskHome struct {
	User string
}

// Home is the folder that ~ stands for.
type Home struct {
	Dir string
}
