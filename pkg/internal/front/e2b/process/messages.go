package process

import (
	"encoding/json"
	"fmt"
)

// These are the messages of the service, in protobuf's JSON form. Of the fields of a selector,
// an input, an event or its data, only one is set.

type config struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct {
		Cols int `json:"cols"`
		Rows int `json:"rows"`
	} `json:"size"`
}

type startRequest struct {
	Process config    `json:"process"`
	PTY     *terminal `json:"pty"`
	Tag     string    `json:"tag"`
	// Stdin says whether input will follow. Older SDKs leave it out, and mean yes.
	Stdin *bool `json:"stdin"`
}

type selector struct {
	PID int    `json:"pid"`
	Tag string `json:"tag"`
}

// processRequest is the request of Connect and of CloseStdin.
type processRequest struct {
	Process selector `json:"process"`
}

type updateRequest struct {
	Process selector  `json:"process"`
	PTY     *terminal `json:"pty"`
}

type inputRequest struct {
	Process selector  `json:"process"`
	Input   inputData `json:"input"`
}

type inputData struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

// inputMessage is one message of StreamInput.
type inputMessage struct {
	Start *processRequest `json:"start"`
	Data  *struct {
		Input inputData `json:"input"`
	} `json:"data"`
}

type signalRequest struct {
	Process selector `json:"process"`
	Signal  signal   `json:"signal"`
}

// signal is an enum, whose values are the signals' numbers on Linux.
type signal int

const (
	sigkill signal = 9
	sigterm signal = 15
)

// UnmarshalJSON takes a value's name or its number.
func (s *signal) UnmarshalJSON(data []byte) error {
	var name string
	if json.Unmarshal(data, &name) != nil {
		return json.Unmarshal(data, (*int)(s))
	}
	switch name {
	case "SIGNAL_SIGKILL":
		*s = sigkill
	case "SIGNAL_SIGTERM":
		*s = sigterm
	case "SIGNAL_UNSPECIFIED", "":
		*s = 0
	default:
		return fmt.Errorf("there is no signal %.40q", name)
	}
	return nil
}

type listReply struct {
	Processes []processInfo `json:"processes,omitempty"`
}

type processInfo struct {
	Config config `json:"config"`
	PID    int    `json:"pid"`
	Tag    string `json:"tag,omitempty"`
}

// streamReply is one message of Start or of Connect.
type streamReply struct {
	Event event `json:"event"`
}

type event struct {
	Start     *startEvent `json:"start,omitempty"`
	Data      *dataEvent  `json:"data,omitempty"`
	End       *endEvent   `json:"end,omitempty"`
	Keepalive *struct{}   `json:"keepalive,omitempty"`
}

type startEvent struct {
	PID int `json:"pid"`
}

type dataEvent struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type endEvent struct {
	ExitCode int `json:"exitCode"`
	// Exited is false for a process that a signal has ended.
	Exited bool   `json:"exited"`
	Status string `json:"status"`
	Error  string `json:"error,omitempty"`
}
