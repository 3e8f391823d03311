package api

// ImageTag gives a local image a further name.
const ImageTag Operation[ImageTagArgs, Image] = "image_tag"

// ImageTagArgs are the arguments of image_tag.
type ImageTagArgs struct {
	Image    string `json:"image" desc:"The image's name or reference, from image_list." min:"1" max:"512" holds:"text"`
	NewImage string `json:"new_image" desc:"The further name: NAME, NAME:TAG, or a reference such as ghcr.io/owner/image:v1." min:"1" max:"512" holds:"text"`
	Replace  bool   `json:"replace,omitempty" desc:"Take the name even from a committed or imported image that has no other, which deletes that image. Its VMs are unharmed."`
	ArchArg
}
