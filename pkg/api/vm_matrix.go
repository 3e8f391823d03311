package api

// VMMatrix runs one command in a fresh VM of each of several images.
const VMMatrix Operation[MatrixArgs, MatrixResult] = "vm_matrix"

// MatrixArgs are the arguments of vm_matrix.
type MatrixArgs struct {
	Images []string `json:"images" desc:"The sources to run it in, each as the image of vm_run." min:"1" max:"32" holds:"text"`
	CommandArgs
	MachineArgs
	WorkspaceArg
	CopyIn   []string `json:"copy_in,omitempty" desc:"HOST:GUEST paths to copy into each VM first, such as .:/src." max:"256" holds:"front_path"`
	Parallel int      `json:"parallel,omitempty" desc:"Most VMs at a time. Default 8." min:"1" max:"32" default:"8"`
}

// MatrixResult is the result of vm_matrix.
type MatrixResult struct {
	Runs []MatrixRow `json:"runs" desc:"One row for each image."`
	OK   bool        `json:"ok" desc:"Whether every command exited with 0."`
}

// MatrixRow is how the command went in one image.
type MatrixRow struct {
	Image  string     `json:"image" desc:"The source."`
	Result *RunResult `json:"result,omitempty" desc:"What vm_run returned."`
	Error  string     `json:"error,omitempty" desc:"Why it could not run: the code, the cause and what to do."`
}
