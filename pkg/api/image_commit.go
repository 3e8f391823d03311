package api

// ImageCommit makes a local image of a VM's disk.
const ImageCommit Operation[ImageCommitArgs, Image] = "image_commit"

// ImageCommitArgs are the arguments of image_commit.
type ImageCommitArgs struct {
	Name     string `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"Take this snapshot of it. Default: the VM as it is now." pattern:"name"`
	NewImageArgs
}
