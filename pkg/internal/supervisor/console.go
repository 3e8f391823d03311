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

	line     []byte
	onPanic  func(message string)
	checking atomic.Bool
}

func newConsole(dir string, onPanic func(string)) *console {
	return &console{Writer: vmlog.NewWriter(dir, vmlog.Console), dir: dir, start: vmlog.End(dir, vmlog.Console), onPanic: onPanic}
}

func (c *console) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		c.line = append(c.line, piece[:min(len(piece), maxLine-len(c.line))]...)
		if !bytes.HasSuffix(piece, []byte("\n")) {
			continue
		}
		if _, cause, found := bytes.Cut(c.line, []byte(panicMark)); found && c.checking.CompareAndSwap(false, true) {
			go func(message string) {
				defer c.checking.Store(false)
				c.onPanic(message)
			}("the guest's kernel panicked" + wire.Printable(strings.TrimSpace(string(cause))))
		}
		c.line = c.line[:0]
	}
	return c.Writer.Write(p)
}

// tail returns the last lines of this boot.
func (c *console) tail() string {
	page, _ := vmlog.Tail(c.dir, vmlog.Console, c.start, tailLines)
	return strings.TrimSpace(page.Text)
}

// confirmPanic ends the VM, unless its agent answers: then the words on the
// console were only someone's text.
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
