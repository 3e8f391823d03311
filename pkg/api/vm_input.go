package api

// VMInput works a VM's mouse and keyboard.
const VMInput Operation[InputArgs, InputResult] = "vm_input"

// InputArgs are the arguments of vm_input.
type InputArgs struct {
	Name       string        `json:"name" desc:"The VM to work, from vm_list." pattern:"name"`
	Actions    []InputAction `json:"actions" desc:"What to do, in order." min:"1" max:"1000"`
	Screenshot bool          `json:"screenshot,omitempty" desc:"Return a picture afterwards."`
	SettleMS   *int          `json:"settle_ms,omitempty" desc:"How long the screen must stand still before that picture. It is taken anyway 5 s later. Default 500." min:"0" max:"30000" default:"500"`
	Framing
}

// InputResult is the result of vm_input.
type InputResult struct {
	Name       string       `json:"name" desc:"The VM."`
	Actions    int          `json:"actions" desc:"How many actions were done."`
	Screenshot *PictureInfo `json:"screenshot,omitempty" desc:"The picture, if one was asked for."`
	Settled    *bool        `json:"settled,omitempty" desc:"False if the screen was still changing when the picture was taken."`
	Attachment
}

// InputAction is one thing to do with the keyboard or the pointer.
type InputAction struct {
	Type   string `json:"type" enum:"click,move,drag,scroll,type,keys,wait" desc:"What to do."`
	X      *int   `json:"x,omitempty" min:"0" max:"7680" desc:"click, move, drag, scroll: pixels from the left of the screenshot."`
	Y      *int   `json:"y,omitempty" min:"0" max:"7680" desc:"click, move, drag, scroll: pixels from the top of the screenshot."`
	ToX    *int   `json:"to_x,omitempty" min:"0" max:"7680" desc:"drag: where it ends."`
	ToY    *int   `json:"to_y,omitempty" min:"0" max:"7680" desc:"drag: where it ends."`
	Button string `json:"button,omitempty" enum:"left,middle,right" desc:"click, drag: the button; left if absent."`
	Count  int    `json:"count,omitempty" min:"0" max:"100" desc:"click, keys: how many times; 2 is a double click."`
	DX     int    `json:"dx,omitempty" min:"-100" max:"100" desc:"scroll: notches to the right; negative is left."`
	DY     int    `json:"dy,omitempty" min:"-100" max:"100" desc:"scroll: notches down; negative is up."`
	Text   string `json:"text,omitempty" desc:"type: printable ASCII. A newline presses Return." holds:"data"`
	Keys   string `json:"keys,omitempty" desc:"keys: combinations parted by spaces, such as \"ctrl+a delete\" or \"cmd+shift+4\". click, drag, scroll: one combination to hold meanwhile." holds:"text"`
	MS     int    `json:"ms,omitempty" min:"0" max:"60000" desc:"wait: milliseconds."`
}
