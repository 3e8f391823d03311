package job

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// RunWorkerIfAsked makes a second run of the test's program play a worker.
func RunWorkerIfAsked() {
	if len(os.Args) != 4 || os.Args[1] != "worker" {
		return
	}
	runner := Runner{Folder: Folder(os.Args[3])}
	work := waiting{deaf: os.Args[2] == "stuck"}
	_, _ = runner.Run(context.Background(), op.Request{}, work.run)
	os.Exit(0)
}

// waiting is a call that prints its job's id, and lasts until it is cancelled.
type waiting struct{ deaf bool }

func (w waiting) run(ctx context.Context, current *Job, _ op.Request) (op.Result, error) {
	id, err := current.Keep()
	if err != nil {
		return op.Result{}, err
	}
	if w.deaf {
		current.pipes.closeControl()
	}
	fmt.Println(id)
	select {
	case <-ctx.Done():
	case <-time.After(time.Minute):
	}
	return op.Result{}, ctx.Err()
}

func TestCancelEndsTheJobOfAWorkerThatDoesNotListen(t *testing.T) {
	for _, name := range []string{"stopped", "stuck"} {
		t.Run(name, func(t *testing.T) {
			folder := Folder(t.TempDir())
			worker := exec.CommandContext(t.Context(), "/proc/self/exe", "worker", name, string(folder))
			stdout, err := worker.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			if err := worker.Start(); err != nil {
				t.Fatal(err)
			}
			id, err := bufio.NewReader(stdout).ReadString('\n')
			if err != nil {
				t.Fatal(err)
			}
			rig.Freeze(t, worker.Process.Pid)

			record, err := folder.Cancel(t.Context(), strings.TrimSpace(id))
			if err != nil || record.State != api.JobCancelled {
				t.Fatalf("got %+v, %v", record, err)
			}
			_ = worker.Wait()
			killed := worker.ProcessState.Sys().(syscall.WaitStatus).Signaled()
			if killed != (name == "stuck") {
				t.Errorf("the worker ended with %v", worker.ProcessState)
			}
		})
	}
}
