package api

// FileSession joins its caller's streams to a session of POSIX file calls in a VM.
const FileSession Operation[FileSessionArgs, struct{}] = "file_session"

// FileSessionArgs are the arguments of file_session.
type FileSessionArgs struct {
	Name string `json:"name" desc:"The VM whose files to use." pattern:"name"`
	User string `json:"user,omitempty" desc:"USER, UID or USER:GROUP. Default: the VM's, usually root." max:"256" holds:"text"`
}
