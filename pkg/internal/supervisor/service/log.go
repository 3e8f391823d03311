package service

import (
	"bytes"
	"fmt"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// sharedLog has the output of all services, with a name before each line.
type sharedLog struct {
	mu   sync.Mutex
	file *vmlog.Writer
	// midLine names the service whose last line has not ended, if there is one.
	midLine string
}

// add does not wait for the end of a line, which may never come. So a line is cut in two if
// another service writes meanwhile.
func (l *sharedLog) add(name string, output []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var text []byte
	for line := range bytes.Lines(output) {
		if l.midLine != "" && l.midLine != name {
			text = append(text, '\n')
		}
		if l.midLine != name {
			text = append(text, name+" | "...)
		}
		text = append(text, line...)
		l.midLine = name
		if bytes.HasSuffix(line, []byte("\n")) {
			l.midLine = ""
		}
	}
	_, _ = l.file.Write(text) // never fails
}

// serviceLog takes the output of one service, for its own log and the shared one.
type serviceLog struct {
	name   string
	shared *sharedLog

	mu      sync.Mutex
	file    *vmlog.Writer
	midLine bool
}

func (l *serviceLog) Write(output []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(output)
	return len(output), nil
}

// event adds a line of Mirage's own.
func (l *serviceLog) event(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.midLine {
		l.add([]byte("\n"))
	}
	l.add(fmt.Appendf(nil, "[mirage %s] %s\n", time.Now().UTC().Format(time.RFC3339), text))
}

func (l *serviceLog) add(output []byte) {
	if len(output) == 0 {
		return
	}
	l.midLine = output[len(output)-1] != '\n'
	_, _ = l.file.Write(output) // never fails
	l.shared.add(l.name, output)
}

// close ends the last line, since the VM's next supervisor appends to the same files.
func (l *serviceLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.midLine {
		l.add([]byte("\n"))
	}
	_ = l.file.Close()
}
