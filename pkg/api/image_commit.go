package api

// ImageCommit makes a local image of a VM's disk.
const ImageCommit Operation[ImageCommitArgs, Image] = "image_commit"

// ImageCommitArgs are the arguments of image_commit.
type ImageCommitArgs struct {
	Name     string `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"Take this snapshot of it. Default: the VM as it is now." pattern:"name"`
	NewImageArgs
	Env        []string `json:"env,omitempty" desc:"KEY=VALUE for the commands of its VMs." pattern:"^[^=]+(=[^=]*)+$" max:"10000" holds:"env"`
	User       string   `json:"user,omitempty" desc:"Their default user." max:"256" holds:"text"`
	Cwd        string   `json:"cwd,omitempty" desc:"Their default working folder." max:"4096" holds:"text"`
	Cmd        string   `json:"cmd,omitempty" desc:"Its CMD, as in a Dockerfile: a JSON array of words, or a line for the shell." max:"131000" holds:"command"`
	Entrypoint string   `json:"entrypoint,omitempty" desc:"Its ENTRYPOINT, in the same forms. A new one drops the VM's CMD." max:"131000" holds:"command"`
	Unset      []string `json:"unset,omitempty" desc:"Defaults of the VM that the image is not to have." enum:"user,cwd,cmd,entrypoint" max:"4"`
}
