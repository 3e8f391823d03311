package api

import "time"

// ImageList lists the local images and the catalog of systems.
const ImageList Operation[ImageListArgs, ImageListResult] = "image_list"

// ImageListArgs are the arguments of image_list.
type ImageListArgs struct{ Paging }

// ImageListResult is the result of image_list.
type ImageListResult struct {
	Images     []Image  `json:"images" desc:"The local images."`
	Systems    []System `json:"systems" desc:"The catalog."`
	NextCursor string   `json:"next_cursor,omitempty" desc:"Pass as cursor for the next page. Absent on the last."`
}

// Image is what every result says of a local image.
type Image struct {
	Host    string    `json:"host,omitempty" desc:"The host that has it, in a fleet."`
	Name    string    `json:"name" desc:"Its name or reference, for the image of vm_run and vm_create."`
	Local   bool      `json:"local,omitempty" desc:"Whether it got its name here, and not from a registry."`
	OS      OS        `json:"os,omitempty" desc:"linux, macos or other."`
	Arch    Arch      `json:"arch,omitempty" desc:"amd64 or arm64."`
	Origin  string    `json:"origin,omitempty" desc:"The reference, file or VM that it came from."`
	Digest  string    `json:"digest,omitempty" desc:"Digest of its manifest, if it had one."`
	Created time.Time `json:"created,omitzero" desc:"When it was put on this host."`
	Bytes   int64     `json:"bytes" desc:"Host space that it takes, some of which VMs may share."`
	UsedBy  []string  `json:"used_by,omitempty" desc:"VMs made from it."`
	Broken  string    `json:"broken,omitempty" desc:"Why it cannot be read."`
	Notices []string  `json:"notices,omitempty" desc:"What is worth knowing about a new one."`
}

// System is one entry of the catalog.
type System struct {
	ID         string `json:"id" desc:"Give this as system to vm_create."`
	Name       string `json:"name" desc:"What it is."`
	OS         OS     `json:"os" desc:"linux, macos or other."`
	Kind       string `json:"kind" desc:"disk (ready to boot, with cloud-init), iso (an installer) or ipsw (macOS)."`
	Arches     []Arch `json:"arches" desc:"The architectures for which it is published."`
	Downloaded bool   `json:"downloaded" desc:"Whether this host has a copy for its own architecture."`
}
