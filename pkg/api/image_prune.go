package api

// ImagePrune deletes the pulled images that no VM uses.
const ImagePrune Operation[ImagePruneArgs, ImageDeleteResult] = "image_prune"

// ImagePruneArgs are the arguments of image_prune.
type ImagePruneArgs struct {
	Confirm bool `json:"confirm,omitempty" desc:"Must be true to delete."`
	DryRun  bool `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
}
