package api

// ImageDelete deletes a local image for good.
const ImageDelete Operation[ImageDeleteArgs, ImageDeleteResult] = "image_delete"

// ImageDeleteArgs are the arguments of image_delete.
type ImageDeleteArgs struct {
	Image   string `json:"image" desc:"The image's name or reference, from image_list." min:"1" max:"512" holds:"text"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to delete."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	Force   bool   `json:"force,omitempty" desc:"Delete it although VMs were made from it."`
	ArchArg
}

// ImageDeleteResult is the result of image_delete and image_prune.
type ImageDeleteResult struct {
	Images []string `json:"images" desc:"The images that were deleted."`
	Bytes  int64    `json:"bytes" desc:"About how much host space that frees."`
	DryRun bool     `json:"dry_run" desc:"Whether nothing was changed."`
}
