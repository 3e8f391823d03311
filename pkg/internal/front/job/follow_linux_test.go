package job_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// follower reads the lines of a job as they come.
type follower struct {
	t      *testing.T
	lines  *bufio.Reader
	pid    chan int
	result chan api.JobGetResult
}

func (r jobRig) follow(id string) follower {
	reader, writer := io.Pipe()
	r.t.Cleanup(func() { _ = reader.Close() })
	f := follower{r.t, bufio.NewReader(reader), make(chan int, 1), make(chan api.JobGetResult, 1)}
	streams := &op.Streams{Stdout: writer, Stderr: writer, Started: func(pid int) { f.pid <- pid }}
	go func() {
		args := api.JobGetArgs{Job: id}
		result, err := op.Invoke(r.t.Context(), r.caller, op.Request{Streams: streams}, api.JobGet, args)
		writer.CloseWithError(err)
		f.result <- result
	}()
	return f
}

func (f follower) line() string {
	f.t.Helper()
	line, err := f.lines.ReadString('\n')
	rig.Must(f.t, err)
	return strings.TrimSpace(line)
}

// A supervisor runs the job of vm_exec, and a worker that of vm_run. A fleet's jobs are of the second kind.
func TestAJobIsFollowedResizedAndSignalled(t *testing.T) {
	r := newJobRig(t)
	const script = `trap 'stty size' WINCH; trap 'echo bye; exit 3' TERM; echo $$; stty size; ` +
		`while :; do read -t 1; done`
	for operation, target := range map[string]string{"vm_exec": `"name":"box",`, "vm_run": ""} {
		const format = `{%s"background":true,"tty":true,"rows":30,"columns":90,"command":%q}`
		id := rig.Decode[api.Pending](t, r.do(operation, format, target, script)).Job
		f := r.follow(id)
		ownPID := f.line()
		pid := <-f.pid
		rig.Equal(t, "the shell's pid", ownPID, fmt.Sprint(pid))
		rig.Equal(t, "the first size", f.line(), "30 90")
		r.do("job_input", `{"job":%q,"rows":40,"columns":120}`, id)
		rig.Equal(t, "the new size", f.line(), "40 120")
		r.do("job_input", `{"job":%q,"signal":"term"}`, id)
		rig.Equal(t, "its last words", f.line(), "bye")

		result := <-f.result
		rig.Equal(t, "the outcome", fmt.Sprint(result.PID, result.TTY, *result.ExitCode), fmt.Sprint(pid, true, 3))
		rig.Equal(t, "the output in the result", result.Stdout, "")
		_, err := r.try("job_input", `{"job":%q,"signal":"TERM"}`, id)
		rig.Equal(t, "a late signal", errdefs.From(err).Code, api.CodeWrongState)

		closed := r.do(operation, `{%s"background":true,"eof":true,"stdin":"all","command":"cat"}`, target)
		rig.Equal(t, "input with eof", r.get(rig.Decode[api.Pending](t, closed).Job, 45).Stdout, "all")
	}
}

func TestBadSignalsAndSizesAreRefused(t *testing.T) {
	r := newJobRig(t)
	id := r.start("sleep 600")
	for _, args := range []string{`"signal":"NOPE"`, `"signal":"9"`, `"rows":5`, `"rows":5,"columns":70000`} {
		_, err := r.try("job_input", `{"job":%q,%s}`, id, args)
		rig.Equal(t, args, errdefs.From(err).Code, api.CodeInvalidArgument)
	}
	r.do("vm_pause", `{"name":"box"}`)
	_, err := r.try("job_input", `{"job":%q,"signal":"TERM"}`, id)
	rig.Contains(t, fmt.Sprint(err), "paused")
}

func TestAFollowerThatLeavesEndsNothing(t *testing.T) {
	r := newJobRig(t)
	id := r.start("sleep 600")
	ctx, leave := context.WithCancel(t.Context())
	streams := &op.Streams{Stdout: io.Discard, Started: func(int) { leave() }}
	_, err := op.Invoke(ctx, r.caller, op.Request{Streams: streams}, api.JobGet, api.JobGetArgs{Job: id})
	rig.Equal(t, "the follower's outcome", errdefs.From(err).Code, api.CodeCancelled)
	rig.Equal(t, "the job's state", r.get(id, 0).State, api.JobRunning)
	rig.Equal(t, "it is still watched", r.host.Jobs.Folder.Dir(id).IsWatched(), false)
}

func TestAnOldJobIsKeptWhileItIsFollowed(t *testing.T) {
	r := newJobRig(t)
	id := r.start("echo done")
	r.get(id, 45)
	f := r.follow(id)
	<-f.pid
	folder := r.host.Jobs.Folder
	dir := filepath.Join(string(folder), id)
	isExpired := func() bool {
		rig.Must(t, os.Chtimes(dir, time.Time{}, time.Now().Add(-48*time.Hour)))
		return slices.Contains(folder.Expired(nil), dir)
	}
	rig.Equal(t, "expired while it is read", isExpired(), false)
	rig.Equal(t, "its output", f.line(), "done")
	<-f.result
	rig.Equal(t, "expired afterwards", isExpired(), true)
}
