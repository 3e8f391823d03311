package api

import "encoding/json"

// JobGet returns a job's state and a page of its output. A caller whose streams take output
// follows the job instead, unless it gives WaitFor: it gets the output as it comes, and the
// result when the job has ended or a WaitS that it gave has passed.
const JobGet Operation[JobGetArgs, JobGetResult] = "job_get"

// JobGetArgs are the arguments of job_get.
type JobGetArgs struct {
	Job      string `json:"job" desc:"The job to read, such as job-1a2b3c4d5e6f." pattern:"name"`
	Offset   int64  `json:"offset,omitempty" desc:"Byte of the output to start at: the last next_offset. Negative counts from the end. Default 0." min:"-1000000000" max:"9007199254740991"`
	MaxBytes int    `json:"max_bytes,omitempty" desc:"Most output to return. Default 10000." min:"1" max:"1000000" default:"10000"`
	WaitS    int    `json:"wait_s,omitempty" desc:"Time to wait for the job's end or a full page of output. Default 0." min:"0" max:"45"`
	WaitFor  string `json:"wait_for,omitempty" desc:"RE2. Wait for a line from offset on that matches, such as: Listening on. wait_s then defaults to 45." min:"1" max:"4096" holds:"text"`
}

// JobGetResult is the result of job_get.
type JobGetResult struct {
	JobSummary
	CommandOutput
	NextOffset  int64           `json:"next_offset" desc:"The offset that follows this page."`
	More        bool            `json:"more" desc:"Whether there is more output at next_offset already."`
	Matched     *bool           `json:"matched,omitempty" desc:"With wait_for, whether a line has matched. It may lie beyond this page."`
	MatchedLine string          `json:"matched_line,omitempty" desc:"That line, or 400 bytes of it. Untrusted."`
	LostBytes   int64           `json:"lost_bytes,omitempty" desc:"Bytes of this range that are no longer kept."`
	Notices     []string        `json:"notices,omitempty" desc:"What Mirage had to say of the command."`
	Result      json.RawMessage `json:"result,omitempty" desc:"What the tool would have returned, less any output."`
}
