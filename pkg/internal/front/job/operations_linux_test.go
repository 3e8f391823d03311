package job_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) {
	job.RunWorkerIfAsked()
	machinetest.Main(m)
}

// jobRig is a running VM called box, and a caller in this process. The fake driver saves
// no process, so what a restored one does is tested on a real VM.
type jobRig struct {
	t      *testing.T
	host   *services.Services
	box    *store.VM
	caller *engine.Engine
}

func newJobRig(t *testing.T) jobRig {
	host := machinetest.New(t)
	caller, err := engine.New(engine.Options{DetachAfter: time.Minute})
	rig.Must(t, err)
	r := jobRig{t, host, machinetest.Running(t, host, "box"), caller}
	t.Cleanup(func() {
		for _, v := range host.Home.List() {
			_, err := host.VMs.Stop(context.Background(), v, true)
			rig.Must(t, err)
		}
		caller.Close()
	})
	return r
}

func (r jobRig) try(operation, format string, args ...any) (op.Result, error) {
	return r.caller.Call(r.t.Context(), op.Request{Op: operation, Args: fmt.Appendf(nil, format, args...)})
}

func (r jobRig) do(operation, format string, args ...any) []byte {
	r.t.Helper()
	result, err := r.try(operation, format, args...)
	rig.Must(r.t, err)
	return result.Value
}

func (r jobRig) start(line string) string {
	r.t.Helper()
	answer := r.do("vm_exec", `{"name":"box","background":true,"command":%q}`, line)
	return rig.Decode[api.Pending](r.t, answer).Job
}

func (r jobRig) get(id string, waitS int) api.JobGetResult {
	r.t.Helper()
	return rig.Decode[api.JobGetResult](r.t, r.do("job_get", `{"job":%q,"wait_s":%d}`, id, waitS))
}

func (r jobRig) stream(ctx context.Context, id string, stdin io.Reader) error {
	request := op.Request{Streams: &op.Streams{Stdin: stdin}}
	_, err := op.Invoke(ctx, r.caller, request, api.JobInput, api.JobInputArgs{Job: id, EOF: true})
	return err
}

func (r jobRig) vmState() api.State {
	rig.Must(r.t, r.box.Reload())
	return r.box.Status.State
}

func TestAJobsStateFollowsTheMemoryOfItsVM(t *testing.T) {
	const (
		suspend  = `vm_suspend {"name":"box"}`
		stop     = `vm_stop {"name":"box","force":true}`
		snapshot = `vm_snapshot {"name":"box","snapshot":"during"}`
		back     = `vm_revert {"name":"box","snapshot":"before"}`
		remove   = `vm_delete {"name":"box","confirm":true,"force":true}`
	)
	for name, c := range map[string]struct {
		steps       []string
		state, says string
	}{
		"paused":           {[]string{`vm_pause {"name":"box"}`}, "running paused", ""},
		"suspended":        {[]string{suspend}, "running suspended", ""},
		"snapshotted":      {[]string{snapshot}, "running", ""},
		"cloned":           {[]string{`vm_clone {"source":"box","name":"copy","start":true}`}, "running", ""},
		"stopped":          {[]string{stop}, "failed", "stopped"},
		"shut down":        {[]string{`vm_stop {"name":"box"}`}, "failed", "stopped"},
		"memory dropped":   {[]string{suspend, stop}, "failed", "stopped"},
		"restarted":        {[]string{`vm_restart {"name":"box"}`}, "failed", "stopped"},
		"reverted":         {[]string{back}, "failed", "reverted to before"},
		"reverted, purged": {[]string{`vm_revert {"name":"box","purge":true}`}, "failed", "reverted to before"},
		"reverted at rest": {[]string{suspend, back, stop}, "failed", "reverted to before"},
		"undone":           {[]string{suspend, back, `vm_revert {"name":"box","undo":true}`}, "running suspended", ""},
		"brought back":     {[]string{snapshot, stop, `vm_revert {"name":"box"}`}, "running suspended", ""},
		"deleted":          {[]string{suspend, remove}, "failed", "deleted"},
		"recovered":        {[]string{suspend, remove, `vm_recover {"name":"box"}`}, "running suspended", ""},
		"name reused":      {[]string{suspend, remove, `vm_create {"name":"box"}`}, "failed", "deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newJobRig(t)
			r.do("vm_snapshot", `{"name":"box","snapshot":"before"}`)
			id := r.start("sleep 1000")
			for _, step := range c.steps {
				operation, args, _ := strings.Cut(step, " ")
				r.do(operation, "%s", args)
			}
			got := r.get(id, 0)
			rig.Equal(t, "state", strings.TrimSpace(fmt.Sprint(got.State, " ", got.Waiting)), c.state)
			rig.Contains(t, got.Error, c.says)
			listed := rig.Decode[api.JobListResult](t, r.do("job_list", `{"running":true}`))
			rig.Equal(t, "it is listed as running", len(listed.Jobs) == 1, got.Running)
		})
	}
}

func TestCancelsAtOnceLeaveAPausedVMPaused(t *testing.T) {
	r := newJobRig(t)
	ids := []string{r.start("sleep 1001"), r.start("sleep 1001"), r.start("sleep 1001")}
	r.do("vm_pause", `{"name":"box"}`)
	var cancels sync.WaitGroup
	for _, id := range ids {
		cancels.Go(func() {
			if _, err := r.try("job_cancel", `{"job":%q}`, id); err != nil {
				t.Error(err)
			}
		})
	}
	cancels.Wait()
	rig.Equal(t, "the VM", r.vmState(), api.StatePaused)
	for _, id := range ids {
		rig.Equal(t, "state", r.get(id, 0).State, api.JobCancelled)
	}
	r.do("vm_resume", `{"name":"box"}`)
	rig.Equal(t, "processes", machinetest.Sh(t, r.host, r.box, "ps -o args | grep -c '^sleep 100[1]'; true"), "0")
}

func TestARunSaysThatItsVMIsPaused(t *testing.T) {
	r := newJobRig(t)
	id := rig.Decode[api.Pending](t, r.do("vm_run", `{"background":true,"cold":true,"command":"sleep 1000"}`)).Job
	r.do("vm_pause", `{"name":%q}`, r.get(id, 0).Name)
	rig.Equal(t, "what it waits for", r.get(id, 0).Waiting, api.StatePaused)
	rig.Contains(t, string(r.do("job_cancel", `{"job":%q}`, id)), `"state":"cancelled"`)
}

func TestARevertOfAStuckVMWaitsForNoOtherCall(t *testing.T) {
	r := newJobRig(t)
	r.do("vm_snapshot", `{"name":"box"}`)
	machinetest.Freeze(t, r.box)
	ahead, err := r.host.Home.Find("box")
	rig.Must(t, err)
	endTurn, err := ahead.TakeTurn(t.Context(), "vm_pause", store.InOrder)
	rig.Must(t, err)
	defer endTurn()

	r.do("vm_revert", `{"name":"box"}`)
	rig.Contains(t, fmt.Sprint(ahead.CheckTurn()), "cut short by vm_revert")
	rig.Equal(t, "state", r.vmState(), api.StateRunning)
}

// A supervisor that is killed writes no ending.
func TestAJobFailsWithItsSupervisor(t *testing.T) {
	r := newJobRig(t)
	id := r.start("echo so far; sleep 1000")
	rig.Eventually(t, "it has begun", func() bool { return r.get(id, 0).Stdout != "" })
	rig.Must(t, syscall.Kill(r.box.Status.PID, syscall.SIGKILL))
	got := r.get(id, 45)
	rig.Equal(t, "outcome", fmt.Sprint(got.State, " ", got.Stdout), "failed so far\n")
	rig.Contains(t, got.Error, "crashed")
}

func TestAJobKeepsItsResult(t *testing.T) {
	r := newJobRig(t)
	late := rig.Decode[api.Pending](t, r.do("vm_exec", `{"name":"box","background":true,"command":"sleep 9","timeout_s":0.1}`))
	got := r.get(late.Job, 45)
	rig.Equal(t, "a time-out", fmt.Sprint(got.State, *got.ExitCode, got.TimedOut), "finished124 true")
	rig.Contains(t, string(got.Result), `"exit_code":124`)

	lost := rig.Decode[api.Pending](t, r.do("vm_exec", `{"name":"box","background":true,"command":"true","cwd":"/none"}`))
	rig.Contains(t, r.get(lost.Job, 45).Error, "not_found", "/none")
	rig.Contains(t, strings.Join(r.get(r.start("sleep 1000 &"), 45).Notices, " "), "still holds its output")
}

func TestASlowCallIsHandedOverWithItsInputAndOutput(t *testing.T) {
	r := newJobRig(t)
	impatient := r
	var err error
	impatient.caller, err = engine.New(engine.Options{DetachAfter: 500 * time.Millisecond})
	rig.Must(t, err)
	defer impatient.caller.Close()
	const line = "echo early; until [ -e /go ]; do sleep 0.05; done; wc -c; exit 4"
	input := strings.Repeat("x", 2*wire.InputWindow)
	id := rig.Decode[api.Pending](t, impatient.do("vm_exec", `{"name":"box","command":%q,"stdin":%q}`, line, input)).Job
	rig.Eventually(t, "the supervisor has it", func() bool { return r.box.Reload() == nil && slices.Contains(r.box.Jobs(), id) })
	machinetest.Sh(t, r.host, r.box, "touch /go")
	got := r.get(id, 45)
	rig.Equal(t, "outcome", fmt.Sprint(got.State, " ", got.Stdout), fmt.Sprintln("finished early\n"+fmt.Sprint(len(input))))
	rig.Equal(t, "status", *got.ExitCode, 4)
}

func TestStreamedInputArrivesExactly(t *testing.T) {
	r := newJobRig(t)
	input := make([]byte, 5*wire.InputWindow+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	id := r.start("sha256sum")
	rig.Must(t, r.stream(t.Context(), id, bytes.NewReader(input)))
	rig.Contains(t, r.get(id, 45).Stdout, fmt.Sprintf("%x", sha256.Sum256(input)))
}

// yes is endless, and counts what is read from it.
type yes struct{ read atomic.Int64 }

func (y *yes) Read(p []byte) (int, error) {
	y.read.Add(int64(len(p)))
	return len(p), nil
}

func TestEndlessInputIsReadOnlyAsTheCommandTakesIt(t *testing.T) {
	r := newJobRig(t)
	err := r.stream(t.Context(), r.start("head -c 3000000 >/dev/null"), &yes{})
	rig.Equal(t, "refused once the command has ended", errdefs.Is(err, api.CodeWrongState), true)

	running, suspended := r.start("sleep 1000"), r.start("sleep 1000")
	for _, id := range []string{running, suspended} {
		if id == suspended {
			r.do("vm_suspend", `{"name":"box"}`)
		}
		var input yes
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- r.stream(ctx, id, &input) }()
		rig.Eventually(t, "the input backs up", func() bool { return input.read.Load() > wire.InputWindow })
		time.Sleep(200 * time.Millisecond)
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) || input.read.Load() > 2*wire.InputWindow {
			t.Errorf("%d bytes were read for a command that takes none: %v", input.read.Load(), err)
		}
	}
	rig.Equal(t, "the VM", r.vmState(), api.StateSuspended)
}

func TestAJobIsKeptWhileAMemoryHasIt(t *testing.T) {
	r := newJobRig(t)
	id := r.start("sleep 1000")
	isGarbage := func() bool {
		dir := r.host.Home.JobDir(id)
		rig.Must(t, os.Chtimes(dir, time.Time{}, time.Now().AddDate(0, 0, -2)))
		isJob := func(garbage store.Garbage) bool { return garbage.Path == dir }
		return slices.ContainsFunc(r.host.Sweeper.Garbage(), isJob)
	}
	rig.Equal(t, "garbage while it runs", isGarbage(), false)
	r.do("vm_snapshot", `{"name":"box","snapshot":"during"}`)
	r.do("job_cancel", `{"job":%q}`, id)
	rig.Equal(t, "garbage while a snapshot has it", isGarbage(), false)
	r.do("snapshot_delete", `{"name":"box","snapshot":"during"}`)
	rig.Equal(t, "garbage while the trash has it", isGarbage(), false)
	for _, item := range r.host.Home.Items() {
		rig.Must(t, item.Purge(t.Context()))
	}
	rig.Equal(t, "garbage at last", isGarbage(), true)
}
