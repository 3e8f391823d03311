package service

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// exitUnknown is the status of a run that has none of its own.
	exitUnknown = 255
	// maxReason is how much is kept of the guest's explanation of an exit.
	maxReason = 512
)

// The ways in which a run ends without an exit.
var (
	errRebooted     = errors.New("the guest has rebooted")
	errAgentRestart = errors.New("the guest's agent has restarted, and has ended it")
	errNoCommand    = errors.New("the image has no command of its own")
)

// follow runs the service's present run to its end, or to that of the VM.
func (u *unit) follow() {
	m := u.manager
	var run vm.SavedService
	var follower *agentclient.Follower
	m.update(func() {
		run = u.state
		follower = u.follower
	})

	ctx, endStopper := context.WithCancel(m.life)
	var stopper sync.WaitGroup
	stopper.Go(func() { u.stopWhenUnwanted(ctx, follower) })
	exit, err := u.awaitExit(run, follower)
	endStopper()
	stopper.Wait()
	if err != nil && m.life.Err() != nil {
		return // The run is in a saved memory, or has ended with the VM.
	}

	if exit.LostBytes > 0 {
		u.log.event(fmt.Sprintf("%d bytes of output were lost while the guest was out of reach", exit.LostBytes))
	}
	m.update(func() {
		if !errors.Is(err, errRebooted) {
			u.end(describeExit(exit, err))
			return
		}
		u.log.event("ended, since " + err.Error())
		u.state = notStarted(u.name)
		u.follower = nil
	})
	m.report()
}

// awaitExit has the guest run the command, and returns to it whenever its stream breaks.
func (u *unit) awaitExit(run vm.SavedService, follower *agentclient.Follower) (wire.Exit, error) {
	life := u.manager.life
	for {
		current, generation := u.awaitGuest(life)
		switch {
		case current == nil:
			return wire.Exit{}, life.Err()
		case generation.Boot != run.Boot:
			return wire.Exit{}, errRebooted
		case generation.Agent != run.Agent:
			return wire.Exit{}, errAgentRestart
		}
		exit, err := u.followStream(current.client, follower)
		if !errors.Is(err, wire.ErrBroken) {
			return exit, err
		}
		_ = sleep.For(life, retryDelay)
	}
}

// followStream follows the run on one stream. It does not start one that is no longer wanted.
func (u *unit) followStream(client *agentclient.Client, follower *agentclient.Follower) (wire.Exit, error) {
	m := u.manager
	var wanted *spec
	m.update(func() {
		if !u.mustStop() {
			wanted = u.wanted
		}
	})
	switch {
	case wanted == nil:
		exit, err := follower.Resume(m.life, client)
		if errdefs.Is(err, api.CodeAgentUnreachable) {
			err = errors.New("it was stopped before it began")
		}
		return exit, err
	case !wanted.hasCommand():
		return wire.Exit{}, errNoCommand
	default:
		return follower.RunService(m.life, client, u.name, wanted.exec)
	}
}

// stopWhenUnwanted sends the stop signal when that is due, and the kill after the grace period.
func (u *unit) stopWhenUnwanted(ctx context.Context, follower *agentclient.Follower) {
	m := u.manager
	if !m.await(ctx, func() bool { return m.reachable() && u.mustStop() }) {
		return
	}
	m.update(func() {
		u.setState(api.ServiceStopping)
		u.log.event("stopping with " + u.state.StopSignal)
		follower.Signal(wire.Signal(u.state.StopSignal))
	})
	m.report()

	grace := m.options.Timing.Grace
	if sleep.For(ctx, grace) != nil {
		return
	}
	u.log.event(fmt.Sprintf("killing it, since it has not ended within %s", grace))
	// A signal is lost if its stream breaks just then.
	for ctx.Err() == nil {
		follower.Kill()
		_ = sleep.For(ctx, time.Second)
	}
}

func describeExit(exit wire.Exit, err error) api.ServiceExit {
	if err != nil {
		exit = wire.Exit{Code: exitUnknown, Reason: wire.Printable(err.Error())}
	}
	// The guest's words may quote the command.
	return api.ServiceExit{Time: time.Now().UTC(), Code: exit.Code, Reason: redact.Message(exit.Reason, maxReason)}
}
