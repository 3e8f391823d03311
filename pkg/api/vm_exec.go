package api

// VMExec runs a command in an existing VM.
const VMExec Operation[ExecArgs, CommandResult] = "vm_exec"

// ExecArgs are the arguments of vm_exec.
type ExecArgs struct {
	Name string `json:"name" desc:"The VM to run it in, from vm_list." pattern:"name"`
	CommandArgs
	Login bool `json:"login,omitempty" desc:"Run it as sshd would: by the user's own shell, in the user's home, with HOME, SHELL and USER set."`
}
