package api

// ImageImport makes a local image of a file on the host.
const ImageImport Operation[ImageImportArgs, Image] = "image_import"

// ImageImportArgs are the arguments of image_import.
type ImageImportArgs struct {
	Path string `json:"path" desc:"The file or folder on the host." min:"1" max:"4096" holds:"host_path"`
	NewImageArgs
	Tag    string `json:"tag,omitempty" desc:"Which image to take from an archive that holds several." max:"512" holds:"text"`
	Init   string `json:"init,omitempty" desc:"Program that its VMs boot as PID 1, such as /sbin/init for systemd. Default: Mirage's agent." max:"200" holds:"text"`
	Stream bool   `json:"stream,omitempty" desc:"Read the command's input, which path then only names."`
	ArchArg
}

// NewImageArgs name the image that a call makes.
type NewImageArgs struct {
	Image   string `json:"image" desc:"Name for the new image: NAME, NAME:TAG, or a reference such as ghcr.io/owner/image:v1." min:"1" max:"512" holds:"text"`
	Replace bool   `json:"replace,omitempty" desc:"Replace an image with that name. Its VMs are unharmed."`
}
