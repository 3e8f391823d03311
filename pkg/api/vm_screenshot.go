package api

// VMScreenshot takes a picture of a VM's screen.
const VMScreenshot Operation[ScreenshotArgs, ScreenshotResult] = "vm_screenshot"

// ScreenshotArgs are the arguments of vm_screenshot.
type ScreenshotArgs struct {
	Name string `json:"name" desc:"The VM to look at, from vm_list." pattern:"name"`
	Framing
}

// ScreenshotResult is the result of vm_screenshot.
type ScreenshotResult struct {
	Name string `json:"name" desc:"The VM."`
	PictureInfo
	Attachment
}

// Framing are the arguments that decide what a picture's pixels stand for.
type Framing struct {
	MaxSize int     `json:"max_size,omitempty" desc:"The picture's longest side. Default 1280. Keep it the same between calls." min:"100" max:"7680"`
	Region  *Region `json:"region,omitempty" desc:"Zoom in on this part of the whole picture. To click by the zoomed one, give vm_input the same region."`
}

// Region is a rectangle of a picture.
type Region struct {
	X      int `json:"x" desc:"Left edge." min:"0" max:"7680"`
	Y      int `json:"y" desc:"Top edge." min:"0" max:"7680"`
	Width  int `json:"width" desc:"Width." min:"1" max:"7680"`
	Height int `json:"height" desc:"Height." min:"1" max:"7680"`
}

// PictureInfo describes a picture of a screen.
type PictureInfo struct {
	Width        int     `json:"width" desc:"Width of the picture, whose pixels are the coordinates for vm_input."`
	Height       int     `json:"height" desc:"Height of the picture."`
	ScreenWidth  int     `json:"screen_width" desc:"Width of the guest's screen."`
	ScreenHeight int     `json:"screen_height" desc:"Height of the guest's screen."`
	Scale        float64 `json:"scale" desc:"Pixels of the picture to one of the screen. vm_input allows for it."`
}
