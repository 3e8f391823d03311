package api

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
	Text   string `json:"text,omitempty" desc:"type: printable ASCII. A newline presses Return."`
	Keys   string `json:"keys,omitempty" desc:"keys: combinations parted by spaces, such as \"ctrl+a delete\" or \"cmd+shift+4\". click, drag, scroll: one combination to hold meanwhile."`
	MS     int    `json:"ms,omitempty" min:"0" max:"60000" desc:"wait: milliseconds."`
}
