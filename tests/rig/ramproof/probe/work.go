//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// verdictPipe gives each reader one line: "intact", or what is wrong.
	verdictPipe = "/run/verdict"
	// streamPipe takes what the host sends through the agent.
	streamPipe = "/run/stream"

	// stepsInALap is how many steps an activity takes to come back to the same place.
	stepsInALap = 8
	// rest comes after each step, so that the agent gets its turn.
	rest = 2 * time.Millisecond
	// lapTimeout is how long an activity may take for a lap before it counts as stuck.
	lapTimeout = 2 * time.Minute
)

// activity is one kind of work that goes on for ever.
type activity struct {
	name string
	// step does the nth piece of it, and fails if it finds wrong data.
	step    func(n int) error
	done    atomic.Int64
	failure atomic.Pointer[error]
}

func (a *activity) run() {
	for n := 0; ; n++ {
		if err := a.step(n); err != nil {
			a.failure.Store(&err)
			return
		}
		a.done.Add(1)
		time.Sleep(rest)
	}
}

// awaitLap waits until the activity has been everywhere once more.
func (a *activity) awaitLap() error {
	goal := a.done.Load() + stepsInALap + 1 // the step under way began too early to count
	for began := time.Now(); a.done.Load() < goal; time.Sleep(10 * time.Millisecond) {
		if failure := a.failure.Load(); failure != nil {
			return fmt.Errorf("%s: %w", a.name, *failure)
		}
		if time.Since(began) > lapTimeout {
			return fmt.Errorf("%s: it is stuck", a.name)
		}
	}
	return nil
}

// work starts the activities, and then gives verdicts. echoAddress is where the host's `probe echo` is.
func work(echoAddress string) error {
	disk, diskErr := newDiskStep()
	display, displayErr := newDisplayStep()
	stream, streamErr := newStreamStep()
	if err := errors.Join(diskErr, displayErr, streamErr); err != nil {
		return err
	}
	activities := []*activity{
		{name: "memory", step: newMemoryStep()},
		{name: "disk", step: disk},
		{name: "network", step: newNetworkStep(echoAddress)},
		{name: "display", step: display},
		{name: "stream", step: stream},
	}
	for _, a := range activities {
		go a.run()
	}
	if err := syscall.Mkfifo(verdictPipe, 0o600); err != nil {
		return err
	}
	// This lets the command that started the probe end.
	if err := errors.Join(os.Stdout.Close(), os.Stderr.Close()); err != nil {
		return err
	}
	var cold coldMemory
	for {
		if err := giveVerdict(activities, &cold); err != nil {
			return err
		}
	}
}

// giveVerdict waits for a reader, and then checks everything.
func giveVerdict(activities []*activity, cold *coldMemory) error {
	reader, err := os.OpenFile(verdictPipe, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer reader.Close()
	// The next reader gets a new pipe, so that this one's is sure to end.
	if err := os.Remove(verdictPipe); err != nil {
		return err
	}
	if err := syscall.Mkfifo(verdictPipe, 0o600); err != nil {
		return err
	}
	failures := make(chan error, len(activities))
	for _, a := range activities {
		go func() { failures <- a.awaitLap() }()
	}
	failure := cold.checkAndGrow()
	for range activities {
		failure = errors.Join(failure, <-failures)
	}
	verdict := "intact"
	if failure != nil {
		verdict = failure.Error()
	}
	_, err = fmt.Fprintln(reader, verdict)
	return err
}
