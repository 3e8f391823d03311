package api

// ImagePull downloads an image from a registry.
const ImagePull Operation[ImagePullArgs, ImagePullResult] = "image_pull"

// ImagePullArgs are the arguments of image_pull.
type ImagePullArgs struct {
	Reference string `json:"reference" desc:"An OCI reference such as python:3.13 or ghcr.io/owner/image:v1." min:"1" max:"512" holds:"text"`
	ArchArg
}

// ImagePullResult is the result of image_pull.
type ImagePullResult struct {
	Image
	Changed bool `json:"changed" desc:"False if the local copy was up to date."`
}
