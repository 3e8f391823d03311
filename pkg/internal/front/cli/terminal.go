package cli

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	// signalGrace is how long a command may outlast SIGTERM or SIGHUP.
	signalGrace = 10 * time.Second
	// hangUpKeys, Ctrl-] three times, end a raw session whose guest is stuck.
	hangUpKeys = "\x1d\x1d\x1d"
)

// attachment ties this process's terminal and signals to a command in a guest.
// Until the command begins they stay Mirage's, so Ctrl-C still stops a download.
type attachment struct {
	app *app
	// raw says that keys go to the guest's terminal as they are typed.
	raw     bool
	events  chan op.Event
	signals chan os.Signal
	ended   chan struct{}
	restore func()
}

// attach returns the streams of a command, and what undoes their effects.
func (a *app) attach(interactive, tty bool) (_ *op.Streams, release func()) {
	at := &attachment{
		app:     a,
		raw:     interactive && tty && isTerminal(os.Stdin),
		restore: func() {},
		events:  make(chan op.Event, 16),
		signals: make(chan os.Signal, 16),
		ended:   make(chan struct{}),
	}
	streams := &op.Streams{
		Events: at.events,
		Size:   windowSize(),
		Begins: sync.OnceFunc(func() { at.begin(tty) }),
	}
	switch {
	case at.raw:
		streams.Stdin = &keyboard{source: os.Stdin, hangUp: func() { at.interrupt(syscall.SIGHUP) }}
	case interactive:
		streams.Stdin = os.Stdin
	}
	if !a.json {
		streams.Stdout, streams.Stderr = a.guest.writers()
	}
	return streams, func() {
		close(at.ended)
		at.restore()
	}
}

func (at *attachment) begin(tty bool) {
	at.app.progress.clear()
	signal.Notify(at.signals, append(stopSignals(), syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)...)
	signal.Stop(at.app.signals)
	if tty {
		signal.Notify(at.signals, syscall.SIGWINCH)
		at.send(windowSize()) // it may have changed while the VM started
	}
	if at.raw {
		// Catch SIGPIPE, which would otherwise end the program with the terminal still raw.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		if before, err := term.MakeRaw(syscall.Stdin); err == nil {
			at.restore = func() { _ = term.Restore(syscall.Stdin, before) }
		}
	}
	go at.forward()
}

// forward passes signals to the command. A second request to stop, or a command
// that outlasts its grace, interrupts Mirage itself, which kills the command.
func (at *attachment) forward() {
	defer signal.Stop(at.signals)
	var stopping os.Signal
	var graceOver <-chan time.Time
	for {
		select {
		case received := <-at.signals:
			switch received {
			case syscall.SIGWINCH:
				at.send(windowSize())
				continue
			case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP:
				if stopping != nil {
					at.interrupt(received)
					return
				}
				stopping = received
				if received != syscall.SIGINT {
					graceOver = time.After(signalGrace)
				}
			}
			at.send(op.Event{Signal: unix.SignalName(received.(syscall.Signal))})
		case <-graceOver:
			at.interrupt(stopping)
			return
		case <-at.ended:
			return
		}
	}
}

// send passes an event to the command, or drops it if a stuck guest has let the queue fill up.
func (at *attachment) send(event op.Event) {
	select {
	case at.events <- event:
	default:
	}
}

func (at *attachment) interrupt(cause os.Signal) {
	select {
	case at.app.signals <- cause:
	default: // it has been interrupted already
	}
}

// stopSignals are the signals that ask Mirage to stop. Under nohup a hang-up is not one.
func stopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

// keyboard passes keys on, and watches them for hangUpKeys.
type keyboard struct {
	source io.Reader
	hangUp func()
	recent []byte
}

func (k *keyboard) Read(p []byte) (int, error) {
	n, err := k.source.Read(p)
	k.recent = append(k.recent, p[:n]...)
	if bytes.Contains(k.recent, []byte(hangUpKeys)) {
		k.hangUp()
	}
	k.recent = k.recent[max(0, len(k.recent)-len(hangUpKeys)):]
	return n, err
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// windowSize is zero where there is no terminal.
func windowSize() op.Event {
	for _, fd := range []int{syscall.Stdout, syscall.Stdin, syscall.Stderr} {
		if columns, rows, err := term.GetSize(fd); err == nil {
			return op.Event{Rows: rows, Columns: columns}
		}
	}
	return op.Event{}
}

// terminalEnv sets TERM to a type that every guest knows. Few guests know the host's own type.
func terminalEnv() []string {
	if strings.Contains(os.Getenv("TERM"), "256color") || os.Getenv("COLORTERM") != "" {
		return []string{"TERM=xterm-256color"}
	}
	return nil
}
