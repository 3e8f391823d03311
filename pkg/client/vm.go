package client

import (
	"context"
	"io"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// VM is a VM's name, together with the client that reaches it.
type VM struct {
	Client *Client
	Name   string
}

// VM returns the VM of that name. It does not check that there is one.
func (c *Client) VM(name string) *VM { return &VM{Client: c, Name: name} }

// TempVM is a running VM that is destroyed by Close, or else when this process ends in any way.
//
// It is the VM of a vm_run. So it cannot be snapshotted, reverted or suspended, and stopping or
// restarting it destroys it. To fork its present state, start another with its name as the Image.
type TempVM struct {
	*VM
	close func() error
}

// TempVM starts a VM that runs no command of its own, so its image needs no shell. It starts warm,
// as that of a vm_run does. args shape it; of their CommandArgs they may have only TimeoutS, which
// limits its life and by default does not.
//
// ctx limits only the start. On a server, the ttl of the caller's profile also ends the VM.
func (c *Client) TempVM(ctx context.Context, args api.RunArgs) (*TempVM, error) {
	if err := checkOnlyTimeout(args.CommandArgs); err != nil {
		return nil, err
	}
	args.Hold = true
	args.TimeoutS = orNoTimeout(args.TimeoutS)
	life, abandon := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, abandon)
	s, name, err := c.hold(life, args)
	if !stop() {
		err = brokenOff(ctx, err)
	}
	if err != nil {
		abandon()
		return nil, err
	}

	// The stream is read all along, since the server's signs of life would fill it.
	ended := make(chan error, 1)
	go func() {
		defer abandon()
		answer, err := s.finish(io.Discard, io.Discard)
		if err == nil {
			_, err = decodeRun(answer)
		}
		ended <- err
	}()
	release := func() error {
		_ = s.input.Close() // closing a pipe cannot fail
		timer := time.AfterFunc(closeTimeout, abandon)
		defer timer.Stop()
		return <-ended
	}
	return &TempVM{VM: c.VM(name), close: sync.OnceValue(release)}, nil
}

// closeTimeout is how long Close waits for a server that has fallen silent.
const closeTimeout = 10 * time.Minute

// hold begins a vm_run that lasts until its input ends, and returns the name of its VM.
func (c *Client) hold(ctx context.Context, args api.RunArgs) (*stream, string, error) {
	s, err := c.openStream(ctx, api.VMRun.Name(), args, func(*stream) {})
	if err != nil {
		return nil, "", err
	}
	line, err := s.next()
	if err == nil && len(line.Stdout) == 0 {
		err = errBadAnswer("it names no VM")
	}
	if err != nil {
		s.close()
		return nil, "", err
	}
	return s, strings.TrimSpace(string(line.Stdout)), nil
}

// Close makes the copies of CopyOut, destroys the VM, and returns when it is gone.
// A VM that has ended before is no error, unless it has taken copies or workspace changes with it.
func (vm *TempVM) Close() error { return vm.close() }

// checkOnlyTimeout refuses what would have no effect, such as a User, after which commands would run as root.
func checkOnlyTimeout(args api.CommandArgs) error {
	args.TimeoutS = nil
	if !reflect.ValueOf(args).IsZero() {
		return errMisuse("the RunArgs of a VM have CommandArgs other than TimeoutS").
			WithHint("Set Env, Dir, User and the like on each Cmd.")
	}
	return nil
}

func orNoTimeout(seconds *float64) *float64 {
	if seconds == nil {
		return new(0.0)
	}
	return seconds
}
