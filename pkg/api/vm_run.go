package api

// VMRun runs one command in a fresh VM, and then destroys the VM.
const VMRun Operation[RunArgs, RunResult] = "vm_run"

// RunArgs are the arguments of vm_run.
type RunArgs struct {
	Image string `json:"image,omitempty" desc:"An OCI reference such as python:3.13, a name from image_list, a VM, or VM@SNAPSHOT. Default: a small busybox." max:"512" holds:"text"`
	CommandArgs
	UseEntrypoint bool `json:"use_entrypoint,omitempty" desc:"Pass argv to the image's ENTRYPOINT."`
	Cold          bool `json:"cold,omitempty" desc:"Boot afresh rather than fork a booted template. Slower."`
	Hold          bool `json:"hold,omitempty" desc:"For a caller with streams: run no command, write the VM's name as output, and keep the VM until the input ends."`
	WorkspaceArg
	RunCopyArgs
	PortsArg
	MachineArgs
	ArchArg
	SlotArg
}

// RunResult is the result of vm_run.
type RunResult struct {
	CommandResult
	Name        string      `json:"name" desc:"The name that the VM had, for vm_logs."`
	Start       Warmth      `json:"start" desc:"How the VM came to be ready." enum:"spare,warm,cold"`
	Accelerator string      `json:"accelerator" desc:"What ran it: kvm, vz, or tcg for emulation."`
	Forwards    []Forward   `json:"forwards,omitempty" desc:"The ports that it had."`
	Changes     *RunChanges `json:"changes,omitempty" desc:"What the command changed in its workspace."`
	ChangesLost bool        `json:"changes_lost,omitempty" desc:"Whether those could not be kept. The notices say why."`
	WritesLost  bool        `json:"writes_lost,omitempty" desc:"Whether a volume could not store all that was written to it."`
	RunCopies
}

// RunCopyArgs are the copies around the command of a run.
type RunCopyArgs struct {
	CopyIn  []string `json:"copy_in,omitempty" desc:"HOST:GUEST paths to copy in first, such as .:/src." max:"256" holds:"front_path"`
	CopyOut []string `json:"copy_out,omitempty" desc:"GUEST:HOST paths to copy out afterwards, whatever the exit code." max:"256" holds:"front_path"`
	// The filter is for the copies in: what is ignored there is often what is wanted out.
	Exclude   []string `json:"exclude,omitempty" desc:"Globs that workspace and copy_in leave out." max:"1000" holds:"text"`
	Gitignore bool     `json:"gitignore,omitempty" desc:"Have copy_in leave out what Git ignores."`
}

// RunCopies is what became of the copies of a run.
type RunCopies struct {
	Copies       []CopyResult `json:"copies,omitempty" desc:"The copies that were made, in order."`
	FailedCopies []string     `json:"failed_copies,omitempty" desc:"The guest paths that could not be copied out. The notices say why."`
	InTrash      bool         `json:"in_trash,omitempty" desc:"Whether the VM went to the trash, because it has files or changes that were not copied out."`
}

// HostFilesWritten makes the result of a run a HostWriter.
func (r RunCopies) HostFilesWritten() (paths []string) {
	for _, copied := range r.Copies {
		paths = append(paths, copied.Written...)
	}
	return paths
}

// Warmth says how the VM of a run came to be ready.
type Warmth string

// From fastest to slowest.
const (
	FromSpare Warmth = "spare"
	Warm      Warmth = "warm"
	Cold      Warmth = "cold"
)
