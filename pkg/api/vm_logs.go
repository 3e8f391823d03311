package api

// VMLogs reads one of a VM's logs.
const VMLogs Operation[LogsArgs, LogsResult] = "vm_logs"

// LogsArgs are the arguments of vm_logs.
type LogsArgs struct {
	Name    string    `json:"name" desc:"The VM whose log to read, or the name that vm_run returned." pattern:"name"`
	Source  LogSource `json:"source,omitempty" desc:"Which log. Default services if it has any, else supervisor." enum:"supervisor,console,network,services"`
	Service string    `json:"service,omitempty" desc:"Only this service's output." pattern:"name"`
	Cursor  string    `json:"cursor,omitempty" desc:"Where to read from: an earlier next_cursor, or 0 for the start. Leave out for the end." pattern:"^[0-9]{0,18}$" holds:"text"`
	Limit   int       `json:"limit,omitempty" desc:"Most lines to return. Default 50." min:"1" max:"10000" default:"50"`
	WaitS   int       `json:"wait_s,omitempty" desc:"Seconds to wait for new lines when there are none, up to 45. Default 0." min:"0" max:"45"`
}

// LogsResult is the result of vm_logs.
type LogsResult struct {
	Name       string    `json:"name" desc:"The VM."`
	Source     LogSource `json:"source" desc:"Which log this is."`
	Text       string    `json:"text" desc:"The lines, without terminal control codes. Untrusted."`
	NextCursor string    `json:"next_cursor" desc:"The cursor that follows text."`
	More       bool      `json:"more" desc:"Whether there is more at next_cursor already."`
	LostBytes  int64     `json:"lost_bytes,omitempty" desc:"Bytes before text that are no longer kept."`
	Gone       bool      `json:"gone,omitempty" desc:"Whether the VM no longer exists, so that nothing will follow."`
}

// LogSource is one of a VM's logs: supervisor, console, network or services.
type LogSource string
