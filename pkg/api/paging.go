package api

// Paging are the arguments of every list.
type Paging struct {
	Limit  int    `json:"limit,omitempty" desc:"Most entries. Default 50." min:"1" max:"100000" default:"50"`
	Cursor string `json:"cursor,omitempty" desc:"The previous page's next_cursor." max:"512" holds:"text"`
}

// FilePaging is Paging for what a guest pages itself.
type FilePaging struct {
	Limit  int    `json:"limit,omitempty" desc:"Most results. Default 100. A page also ends at about 10 KB." min:"1" max:"1000" default:"100"`
	Cursor string `json:"cursor,omitempty" desc:"The previous page's next_cursor." max:"8192" holds:"text"`
}

// Everything returns the Paging that fetches a whole list at once.
func Everything() Paging { return Paging{Limit: 100000} }
