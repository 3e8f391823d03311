package wire

import "time"

// CallExec runs a command, or returns to one. The host sends stdin as the byte
// stream, and ExecControl messages. The guest sends stdout as the byte stream,
// stderr as KindStderr, and ExecEvent messages, the last of which holds the Exit.
const CallExec Call[Attach, ExecEvent] = "exec"

// InputWindow is how far stdin may run ahead of what the command has taken. The
// agent can hold that much, so a signal or a hang-up never waits behind input.
const InputWindow = 1 << 20

// The exit codes that do not come from the command itself.
const (
	ExitTimedOut = 124
	// ExitWritesLost takes the place of a success if a write to a mount has failed late.
	ExitWritesLost    = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	// ExitSignalled is added to the number of the signal that ended a command.
	ExitSignalled = 128
)

// Exec describes a command. With neither Argv nor Command it is the user's
// login shell.
type Exec struct {
	// ID names the command: the agent never starts one id twice. The client
	// picks an id when this is empty.
	ID   string
	Argv []string
	// Command is a line for the shell.
	Command string
	// Env, Dir and User override the defaults of Setup.
	Env  []string
	Dir  string
	User string
	// Timeout, unless zero, is when the command and all it started are killed.
	Timeout time.Duration
	// Terminal gives the command a terminal of this size. All its output is
	// then stdout.
	Terminal *Size
	// ShFallback has /bin/sh stand in for an Argv that begins with /bin/bash, in a guest
	// that lacks that.
	ShFallback bool
	// SSHModes is not empty if Terminal is that of an SSH client. It has the terminal's settings,
	// encoded as in section 8 of RFC 4254. The command then finds the terminal's path in SSH_TTY.
	SSHModes []byte
}

// Size is the size of a terminal in characters.
type Size struct {
	Rows, Columns uint16
}

// Signal is the name of a signal, such as SIGINT. Numbers differ among systems.
type Signal string

// HangUp is no signal, but the end of an SSH session. The command's terminal or pipes are closed,
// and it alone gets SIGHUP. So the servers that it has started live on.
const HangUp Signal = "HANGUP"

// Exit is how a command ended.
type Exit struct {
	Code        int
	TimedOut    bool
	OutOfMemory bool
	// Reason explains a Code that the command did not choose.
	Reason string
	// LostBytes counts output that was dropped while no host was attached.
	LostBytes int64
	// OutputHeld says that a child still had the command's stdout or stderr open. What it
	// writes there later is discarded.
	OutputHeld bool
}

// Attach is the request of CallExec.
type Attach struct {
	Exec Exec
	// Resume forbids starting the command: it must be known by its ID.
	Resume bool
	// Stdin says that input follows. Otherwise the command reads /dev/null.
	Stdin bool
	// InputOffset is where in stdin the host's first byte belongs.
	InputOffset int64
	// OutputOffset is how much of stdout and stderr together the host has.
	OutputOffset int64
	// Service is the name of the service that the command is a run of. Such a command has ended
	// only when all that it started has.
	Service string
	// WantsPID asks for a first event with the PID.
	WantsPID bool
}

// ExecControl acts on a running command.
type ExecControl struct {
	Resize *Size
	Signal Signal
}

// ExecEvent reports on a command.
type ExecEvent struct {
	// InputOffset is how much of stdin the command has taken.
	InputOffset int64
	// Skipped is the size of a gap in the output at this point.
	Skipped int64
	Exit    *Exit
	// PID is the id of the command's process. One that could not start has no such event.
	PID int
}
