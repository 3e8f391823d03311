package machine

import (
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// explain turns the error of a broken connection into what happened to the VM. It returns
// any other error as it is.
func explain(v *store.VM, err error) error {
	if errors.Is(err, control.ErrUnresponsive) {
		return unresponsiveError(v)
	}
	if !errors.Is(err, control.ErrGone) && !errors.Is(err, wire.ErrBroken) {
		return err
	}
	usedSocket := v.Status.Socket
	// A dying VM's lock outlasts its socket by a moment, in which it still reads as live.
	for range 50 {
		if cause := whyDisconnected(v, usedSocket); cause != nil {
			return cause
		}
		time.Sleep(10 * time.Millisecond)
	}
	if errors.Is(err, control.ErrGone) {
		return unresponsiveError(v) // it still holds the VM, but its socket has been removed
	}
	return err
}

// whyDisconnected returns what the record says of the end of a connection to usedSocket.
// It returns nil if the record shows no cause yet.
func whyDisconnected(v *store.VM, usedSocket string) error {
	if err := v.Reload(); err != nil {
		return errdefs.New(api.CodeWrongState, "%s was deleted while in use", v.Name)
	}
	switch {
	case v.Status.Failure != nil:
		return v.Status.Failure
	case !v.Status.State.Live():
		return NotRunning(v)
	case usedSocket != "" && v.Status.Socket != usedSocket:
		return errdefs.New(api.CodeWrongState, "%s was reverted, restarted or suspended while in use, and is %s again",
			v.Name, v.Status.State).
			WithHint("See what is left of the work before you repeat it: a command carries on through a suspension.")
	}
	return nil
}

func unresponsiveError(v *store.VM) error {
	return errdefs.New(api.CodeTimeout, "%s is stuck: %w", v.Name, control.ErrUnresponsive).
		WithHint("End it with `mirage stop --force %s` (vm_stop with force). "+
			"Its disk keeps what the guest has synced.", v.Name)
}

// NotRunning is the error for a call that needs a running VM.
func NotRunning(v *store.VM) error {
	if v.Err != nil {
		return brokenError(v)
	}
	state := string(v.Status.State)
	if v.Status.Reason != "" {
		state += ": " + v.Status.Reason
	}
	return errdefs.New(api.CodeWrongState, "%s is %s", v.Name, state).
		WithHint("Start it with `mirage start %s` (vm_start).", v.Name)
}

// brokenError is the error for a VM whose record cannot be read.
func brokenError(v *store.VM) error {
	cause := errdefs.From(v.Err)
	if cause.Code == api.CodeUnsupported {
		return cause // a newer Mirage wrote it
	}
	return errdefs.New(api.CodeCorrupt, "%s is broken: %w", v.Name, v.Err).
		WithHint("Its files are untouched in %s. "+
			"Mend the record there, or delete the VM with `mirage rm %s` (vm_delete).", v.Dir, v.Name)
}
