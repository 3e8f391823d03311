package api

// ImagePush publishes a local image to a registry.
const ImagePush Operation[ImagePushArgs, ImagePushResult] = "image_push"

// ImagePushArgs are the arguments of image_push.
type ImagePushArgs struct {
	Image     string `json:"image" desc:"The local image, from image_list." min:"1" max:"512" holds:"text"`
	Reference string `json:"reference,omitempty" desc:"Where to put it, such as ghcr.io/owner/image:v1. Default: the image's own name." max:"512" holds:"text"`
	Disk      bool   `json:"disk,omitempty" desc:"Push a Linux image as a whole disk too, which only Mirage can run."`
	DryRun    bool   `json:"dry_run,omitempty" desc:"Only report the tag that would be overwritten, and send nothing."`
	FreeSpaceArg
	ArchArg
}

// ImagePushResult is the result of image_push.
type ImagePushResult struct {
	Reference string `json:"reference" desc:"Where it is now."`
	Digest    string `json:"digest" desc:"Digest of its manifest."`
	Bytes     int64  `json:"bytes" desc:"Its compressed size."`
	Disk      bool   `json:"disk" desc:"Whether it is a whole disk and not a container image."`
	DryRun    bool   `json:"dry_run,omitempty" desc:"Whether nothing was sent."`
	LeftOut
}
