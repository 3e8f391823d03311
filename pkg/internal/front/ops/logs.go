package ops

import (
	"context"
	"strconv"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// Logs is vm_logs.
var Logs = &def[LogsArgs, LogsResult]{
	Info: op.Info{
		Name: "vm_logs", Title: "Read a VM's logs", Toolset: op.VM, Effect: op.Read, Idempotent: true,
		Description: "Read one of a VM's logs: supervisor for its starts, stops and faults, console for the guest's boot messages, network for the " +
			"connections that were allowed and refused. It works for stopped and crashed VMs, and for an hour after a vm_run. Without a cursor " +
			"it returns the last lines. To follow a log, pass next_cursor back with wait_s. A command's output is not here: see job_get.",
	},
	Resolve: func(_ context.Context, c *call, in *LogsArgs) (op.Needs, error) {
		_, err := logDir(c, &in.Name)
		return op.Needs{VMs: []string{in.Name}}, err
	},
	Run: logs,
}

// LogsArgs are the arguments of vm_logs.
type LogsArgs struct {
	Name   string       `json:"name" desc:"The VM whose log to read, or the name that vm_run returned." pattern:"name"`
	Source vmlog.Source `json:"source,omitempty" desc:"Which log. Default supervisor." enum:"supervisor,console,network" default:"supervisor"`
	Cursor string       `json:"cursor,omitempty" desc:"Where to read from: an earlier next_cursor, or 0 for the start. Leave out for the end." pattern:"^[0-9]{0,18}$"`
	Limit  int          `json:"limit,omitempty" desc:"Most lines to return. Default 50." min:"1" max:"10000" default:"50"`
	WaitS  int          `json:"wait_s,omitempty" desc:"Seconds to wait for new lines when there are none, up to 45. Default 0." min:"0" max:"45"`
}

// LogsResult is the result of vm_logs.
type LogsResult struct {
	Name       string       `json:"name" desc:"The VM."`
	Source     vmlog.Source `json:"source" desc:"Which log this is."`
	Text       string       `json:"text" desc:"The lines, without terminal control codes. Untrusted."`
	NextCursor string       `json:"next_cursor" desc:"The cursor that follows text."`
	More       bool         `json:"more" desc:"Whether there is more at next_cursor already."`
	LostBytes  int64        `json:"lost_bytes,omitempty" desc:"Bytes before text that are no longer kept."`
	Gone       bool         `json:"gone,omitempty" desc:"Whether the VM no longer exists, so that nothing will follow."`
}

// logDir finds the logs of a VM, or of a run that has ended.
func logDir(c *call, name *string) (string, error) {
	v, err := findVM(c, *name)
	if err == nil {
		*name = v.Name
		return v.LogDir(), nil
	}
	if dir, owner, ok := c.Host.Home.RunLogs(*name); ok && errdefs.Is(err, api.CodeNotFound) && c.Scope.Sees(*name, owner) {
		return dir, nil
	}
	return "", err
}

func logs(ctx context.Context, c *call, in LogsArgs) (LogsResult, error) {
	dir, err := logDir(c, &in.Name)
	if err != nil {
		return LogsResult{}, err
	}
	read := vmlog.Read
	if in.Cursor == "" {
		read = vmlog.Tail
	}
	cursor, _ := strconv.ParseInt(in.Cursor, 10, 64) // the schema has checked it
	var page vmlog.Page
	var gone bool
	err = poll(ctx, time.Duration(in.WaitS)*time.Second, func() (_ bool, err error) {
		_, err = findVM(c, in.Name)
		gone = err != nil
		page, err = read(dir, in.Source, cursor, in.Limit)
		return page.Next > cursor || gone, err
	})
	return LogsResult{in.Name, in.Source, page.Text, strconv.FormatInt(page.Next, 10), page.More, page.Lost, gone}, err
}
