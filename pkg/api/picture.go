package api

// Picture is an encoded image.
type Picture struct {
	MIME string `json:"mime"`
	Data []byte `json:"data"`
}

// Attachment lets a picture travel beside the JSON of a result that embeds it.
type Attachment struct {
	Picture *Picture `json:"-"`
}

// Attached returns the attachment, so that code which handles any result can find it.
func (a *Attachment) Attached() *Attachment { return a }
