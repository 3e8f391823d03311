package api

// VMView returns the address of a page on which a person watches VMs.
const VMView Operation[ViewArgs, ViewResult] = "vm_view"

// ViewArgs are the arguments of vm_view.
type ViewArgs struct {
	Name string `json:"name,omitempty" desc:"The VM to show first. Default: the first that has a screen." pattern:"name"`
	Open bool   `json:"open,omitempty" desc:"Also open it in the host's browser, if there is one."`
	Stop bool   `json:"stop,omitempty" desc:"End the page instead, so that its address no longer works."`
}

// ViewResult is the result of vm_view.
type ViewResult struct {
	URL    string `json:"url,omitempty" desc:"The page's address, on the host's loopback. Absent after stop."`
	Opened bool   `json:"opened" desc:"Whether a browser has opened it."`
}
