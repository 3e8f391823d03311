package client_test

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/png"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/tests/rig"
)

func execArgs(vm *client.VM, line string) api.ExecArgs {
	return api.ExecArgs{Name: vm.Name, CommandArgs: api.CommandArgs{Command: line}}
}

func TestResultsAreThoseOfTheAPI(t *testing.T) {
	c := local(t)
	var steps []string
	ctx := client.WithProgress(t.Context(), func(p api.Progress) { steps = append(steps, p.Step) })
	create := api.CreateArgs{Name: "box", Start: true, WorkspaceArg: api.WorkspaceArg{Workspace: t.TempDir()}}
	_, err := client.Call(ctx, c, api.VMCreate, create)
	rig.Must(t, err)
	rig.Contains(t, strings.Join(steps, "\n"), "Copying")
	vm := c.VM("box")

	result, err := client.Call(ctx, c, api.VMExec, execArgs(vm, "echo out; echo err >&2; exit 3"))
	rig.Must(t, err)
	rig.Equal(t, "output", result.Stdout+result.Stderr, "out\nerr\n")
	rig.Equal(t, "status", result.ExitCode, 3)

	var picture bytes.Buffer
	rig.Must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 4, 4))))
	rig.Must(t, vm.WriteFile(ctx, "/a.png", &picture, 0))
	read, err := client.Call(ctx, c, api.FileRead, api.FileReadArgs{Name: "box", Path: "/a.png"})
	rig.Must(t, err)
	_, err = png.Decode(bytes.NewReader(read.Picture.Data))
	rig.Must(t, err)

	_, err = client.Call(ctx, c, api.FileRead, api.FileReadArgs{Name: "box", Path: "/\xff"})
	rig.Equal(t, "a path that is not UTF-8", codeOf(err), api.CodeInvalidArgument)

	secret := api.SecretSetArgs{SecretArg: api.SecretArg{Name: "KEY"}, Hosts: []string{"example.test"}}
	_, err = client.Stream(ctx, c, api.SecretSet, secret, client.Streams{Stdin: strings.NewReader("a long value")})
	rig.Must(t, err)
	job, err := client.Start(ctx, c, api.VMExec, execArgs(vm, "echo followed"))
	rig.Must(t, err)
	var output strings.Builder
	ended, err := client.Stream(ctx, c, api.JobGet, api.JobGetArgs{Job: job}, client.Streams{Stdout: &output})
	rig.Must(t, err)
	rig.Equal(t, "a job's output and state", output.String()+string(ended.State), "followed\nfinished")
}

func TestAChildWithAProfileServesAnAgent(t *testing.T) {
	person := local(t)
	theirs := tempVM(t, person)
	call(t, person, api.ConfigGet, api.ConfigGetArgs{})

	agent := open(t, client.Options{Program: self(t), Profile: "sandbox"})
	_, err := client.Call(t.Context(), agent, api.ConfigGet, api.ConfigGetArgs{})
	rig.Equal(t, "settings", codeOf(err), api.CodeDenied)
	rig.Equal(t, "sees the person's VM", exists(t.Context(), agent.VM(theirs.Name)), false)
	rig.Equal(t, "its own VM", sh(t, tempVM(t, agent), "echo hi"), "hi\n")

	const noInput = "network = 'none'\n[profiles.mute]\nextends = 'sandbox'\ndeny = ['job_input']\n"
	rig.Must(t, os.WriteFile(os.Getenv("MIRAGE_HOME")+"/config.toml", []byte(noInput), 0o600))
	mute := tempVM(t, open(t, client.Options{Program: self(t), Profile: "mute"}))
	cmd := mute.Command(t.Context(), "cat")
	rig.Must(t, cmd.Run())
	rig.Equal(t, "a signal without job_input", codeOf(cmd.Signal("SIGINT")), api.CodeDenied)
	cmd = mute.Command(t.Context(), "cat")
	cmd.Stdin = strings.NewReader("unseen")
	rig.Equal(t, "input without job_input", codeOf(cmd.Run()), api.CodeDenied)

	_, err = client.Open(t.Context(), client.Options{Program: self(t), Profile: "misspelt"})
	rig.Contains(t, err.Error(), `profile "misspelt"`)
}

func TestAJobIsWaitedFor(t *testing.T) {
	c := remote(t, time.Millisecond)
	call(t, c, api.VMCreate, api.CreateArgs{Name: "box", Start: true})
	vm := c.VM("box")

	for _, background := range []bool{false, true} {
		args := execArgs(vm, `sleep 0.1; echo out; printf '\377' >&2; exit 3`)
		args.Background = background
		result := call(t, c, api.VMExec, args)
		stdout, stderr := result.Exact()
		rig.Equal(t, "output", string(stdout)+string(stderr), "out\n\xff")
		rig.Equal(t, "status", result.ExitCode, 3)
	}

	long := call(t, c, api.VMExec, execArgs(vm, "sleep 0.1; echo first; seq 200000; echo last"))
	hasBothEnds := strings.HasPrefix(long.Stdout, "first\n") && strings.HasSuffix(long.Stdout, "last\n")
	rig.Equal(t, "keeps both ends, and says so", hasBothEnds && long.Truncated && long.Job != "", true)

	_, err := client.Call(t.Context(), c, api.VMRun, api.RunArgs{Image: "box@missing"})
	rig.Equal(t, "a failed job", codeOf(err), api.CodeNotFound)
}

func TestOnlyCallCancelsItsJob(t *testing.T) {
	c := remote(t, time.Hour)
	vm := tempVM(t, c)
	running := func() []api.JobSummary { return call(t, c, api.JobList, api.JobListArgs{Running: true}).Jobs }

	job, err := client.Start(t.Context(), c, api.VMExec, execArgs(vm, "sleep 1000"))
	rig.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = client.Wait(ctx, c, api.VMExec, job)
	rig.Equal(t, "a wait that ends", codeOf(err), api.CodeTimeout)
	rig.Equal(t, "jobs", len(running()), 1)
	call(t, c, api.JobCancel, api.JobCancelArgs{Job: job})
	_, err = client.Wait(t.Context(), c, api.VMExec, job)
	rig.Equal(t, "a cancelled job", codeOf(err), api.CodeCancelled)
	_, err = client.Wait(t.Context(), c, api.VMCreate, job)
	rig.Equal(t, "another operation", codeOf(err), api.CodeInvalidArgument)

	ctx, cancel = context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() {
		args := execArgs(vm, "sleep 1000")
		args.Background = true
		_, err := client.Call(ctx, c, api.VMExec, args)
		ended <- err
	}()
	rig.Eventually(t, "the job runs", func() bool { return len(running()) == 1 && running()[0].PID != 0 })
	cancel()
	rig.Equal(t, "cancelled", errors.Is(<-ended, context.Canceled), true)
	rig.Eventually(t, "the job has ended", func() bool { return len(running()) == 0 })
}

func TestATempVMEnds(t *testing.T) {
	bothWays(t, func(t *testing.T, c *client.Client) {
		starting, cancel := context.WithCancel(t.Context())
		vm, err := c.TempVM(starting, api.RunArgs{})
		rig.Must(t, err)
		cancel()
		sh(t, vm.VM, "echo kept >/state")

		fork, err := c.TempVM(t.Context(), api.RunArgs{Image: vm.Name})
		rig.Must(t, err)
		rig.Equal(t, "the fork's file", sh(t, fork.VM, "cat /state"), "kept\n")
		_, err = client.Call(t.Context(), c, api.VMSnapshot, api.SnapshotArgs{Name: vm.Name})
		rig.Contains(t, hintOf(err), "forks")
		_, err = client.Call(t.Context(), c, api.VMRevert, api.RevertArgs{Name: vm.Name})
		rig.Contains(t, hintOf(err), "forks")

		rig.Must(t, vm.Close())
		rig.Must(t, vm.Close())
		rig.Equal(t, "exists after Close", exists(t.Context(), vm.VM), false)
		call(t, c, api.VMStop, api.StopArgs{Name: fork.Name, Force: true})
		rig.Must(t, fork.Close())

		brief, err := c.TempVM(t.Context(), api.RunArgs{CommandArgs: api.CommandArgs{TimeoutS: new(0.01)}})
		rig.Must(t, err)
		rig.Eventually(t, "its time has ended it", func() bool { return !exists(t.Context(), brief.VM) })
		rig.Must(t, brief.Close())

		_, err = client.Call(t.Context(), c, api.VMRun, api.RunArgs{Hold: true})
		rig.Equal(t, "hold without streams", codeOf(err), api.CodeInvalidArgument)

		left := tempVM(t, c)
		rig.Must(t, c.Close())
		rig.Equal(t, "a closed client", codeOf(left.Command(t.Context(), "true").Run()), api.CodeCancelled)
		other := open(t, client.Options{Program: self(t)})
		rig.Eventually(t, "the VM has gone", func() bool { return !exists(t.Context(), other.VM(left.Name)) })
	})
}
