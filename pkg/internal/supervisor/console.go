package supervisor

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

const (
	panicMark = "Kernel panic - not syncing"
	tailLines = 20
	maxLine   = 512
)

// console logs the guest's serial console and watches it for a kernel panic,
// which no hypervisor reports by itself.
type console struct {
	*vmlog.Writer
	dir string
	// start is where this boot begins in the log.
	start int64

	// line is the start of the line that is being written.
	line    []byte
	onPanic func(message string)
	// checking is set while onPanic runs, so that a guest cannot start many at once.
	checking atomic.Bool
}

func newConsole(dir string, onPanic func(string)) *console {
	return &console{
		Writer:  vmlog.NewWriter(dir, vmlog.Console),
		dir:     dir,
		start:   vmlog.End(dir, vmlog.Console),
		onPanic: onPanic,
	}
}

func (c *console) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		room := maxLine - len(c.line)
		c.line = append(c.line, piece[:min(len(piece), room)]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			c.checkForPanic(c.line)
			c.line = c.line[:0]
		}
	}
	return c.Writer.Write(p)
}

func (c *console) checkForPanic(line []byte) {
	_, cause, found := bytes.Cut(line, []byte(panicMark))
	if !found || !c.checking.CompareAndSwap(false, true) {
		return
	}
	message := "the guest's kernel panicked" + wire.Printable(strings.TrimSpace(string(cause)))
	go func() {
		defer c.checking.Store(false)
		c.onPanic(message)
	}()
}

// tail returns the last lines of this boot.
func (c *console) tail() string {
	page, _ := vmlog.Tail(c.dir, vmlog.Console, c.start, tailLines)
	return strings.TrimSpace(page.Text)
}

// confirmPanic ends the VM, unless its agent still answers. In that case a program has
// merely printed the words of a panic.
func (s *Supervisor) confirmPanic(message string) {
	ctx, cancel := context.WithTimeout(s.life, 3*time.Second)
	defer cancel()
	if guest := s.agent.client(); guest != nil && guest.Ping(ctx) == nil {
		return
	}
	<-ctx.Done() // time for the trace to reach the log
	switch {
	case !s.isReady():
		s.failStart(errors.New(message))
	case s.record().Status.State == api.StateRunning:
		s.end(ending{crashed: true, reason: message})
	}
}
