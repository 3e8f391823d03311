// Package relay carries calls, with their streams and progress, to a pipeline
// in another process. A connection holds any number of calls at once, each a
// stream of gob frames. Fields of a frame are only ever added.
package relay

import (
	"encoding/gob"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// request opens a call.
type request struct {
	Op     string
	Args   []byte
	Client op.Client
	Host   string
	Ticket []byte
	// These say which parts of op.Streams the caller has.
	Streams, Stdin, Output bool
	Size                   op.Event
}

// toCallee is any later frame from the caller. Input comes only when asked for,
// so a command that reads none never holds up a signal or a hang-up.
type toCallee struct {
	Input    []byte
	InputEnd bool
	Event    *op.Event
	// InputError is why the input ended early.
	InputError *api.Error
}

// toCaller is a frame from the callee. The last has a Result or an Error.
type toCaller struct {
	Stdout, Stderr []byte
	WantInput      bool
	Begins         bool
	Progress       *progress.Event
	Message        []byte
	Result         *op.Result
	Error          *api.Error
}

// inputChunk is the most input that one frame carries.
const inputChunk = 256 << 10

// sender lets several goroutines send frames.
type sender struct {
	mu      sync.Mutex
	encoder *gob.Encoder
}

func send[Frame request | toCallee | toCaller](s *sender, frame Frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encoder.Encode(frame)
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.MaxStreamWindowSize = 4 << 20
	// Noticing a dead peer is the connection's business: a host may sleep.
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.StreamOpenTimeout = false, time.Hour, 0
	return config
}
