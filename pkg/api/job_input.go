package api

// JobInput writes to the standard input of a background command, signals it, or resizes its terminal.
const JobInput Operation[JobInputArgs, JobInputResult] = "job_input"

// JobInputArgs are the arguments of job_input.
type JobInputArgs struct {
	Job    string `json:"job" desc:"The background job to write to." pattern:"name"`
	Stdin  string `json:"stdin,omitempty" desc:"The text to send." holds:"data"`
	EOF    bool   `json:"eof,omitempty" desc:"Close the input after the text."`
	Signal string `json:"signal,omitempty" desc:"A signal for the command's process group, such as TERM. It goes before the text." pattern:"^[A-Za-z0-9]+$" max:"16" holds:"text"`
	TerminalSize
}

// JobInputResult is the result of job_input.
type JobInputResult struct {
	Job   string `json:"job" desc:"The job's id."`
	Bytes int    `json:"bytes" desc:"How many bytes were sent."`
	EOF   bool   `json:"eof" desc:"Whether the input is now closed."`
}
