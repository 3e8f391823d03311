package api

import "encoding/json"

// StreamType is the media type of a call's input or output over HTTP: one JSON object on each line.
// As Accept, it asks for a StreamOutput on each line of the answer. As Content-Type, it says that the
// first line of the request has the arguments, and each later one a StreamInput.
const StreamType = "application/x-ndjson"

// StreamInput is something that a caller sends while its call runs. It has one member.
type StreamInput struct {
	Stdin  []byte        `json:"stdin,omitempty" desc:"The next piece of input, in base64."`
	EOF    bool          `json:"eof,omitempty" desc:"Ends the input. So does the end of the request."`
	Signal string        `json:"signal,omitempty" desc:"A signal for the command, such as SIGINT."`
	Size   *TerminalSize `json:"size,omitempty" desc:"The new size of the command's terminal."`
}

// StreamOutput is something that a call reports. It has one member, or none if it only shows that
// the server is there. The last has Result or Error: a stream that ends otherwise was cut.
type StreamOutput struct {
	Stdout   []byte          `json:"stdout,omitempty" desc:"The next piece of standard output, in base64."`
	Stderr   []byte          `json:"stderr,omitempty" desc:"The next piece of standard error, in base64."`
	Progress *Progress       `json:"progress,omitempty" desc:"The step that slow work is at."`
	Result   json.RawMessage `json:"result,omitempty" desc:"The tool's result."`
	Error    *Error          `json:"error,omitempty" desc:"Why the call failed."`
}
