package bugreport

import (
	"encoding/json"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// Log is a supervisor's log, or the front's.
type Log struct {
	// Of says whose log it is.
	Of   string
	Path string
	// Caller, if set, keeps only the lines about that caller's calls.
	Caller string
}

const maxLogLines = 60

// logLine lists the fields of a log's line that go into a report. The fields error, text
// and value are missing on purpose, since they can quote a command or a guest.
type logLine struct {
	Time  string `json:"ts,omitempty"`
	Level string `json:"level,omitempty"`
	// Message is a constant of the program.
	Message string `json:"msg,omitempty"`
	Version string `json:"version,omitempty"`

	// The front writes these.
	Role   string `json:"role,omitempty"`
	Op     string `json:"op,omitempty"`
	Result string `json:"result,omitempty"`
	Took   string `json:"took,omitempty"`

	// A supervisor writes these.
	Driver      string `json:"driver,omitempty"`
	Accelerator string `json:"accelerator,omitempty"`
	Transport   string `json:"transport,omitempty"`
	Protocol    int    `json:"protocol,omitempty"`
	After       string `json:"after,omitempty"`
	Restored    bool   `json:"restored,omitempty"`
	Crashed     bool   `json:"crashed,omitempty"`
	Suspended   bool   `json:"suspended,omitempty"`
	Force       bool   `json:"force,omitempty"`
	Reason      string `json:"reason,omitempty"`
}

// stackFrame matches a place in Go's source, as a stack trace gives it.
var stackFrame = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\t[\w./@!+-]+\.(go|s):\d+`)
})

// lines returns what a report shows of the end of the log.
func (l Log) lines() []string {
	var kept []string
	for line := range strings.Lines(string(vmlog.Recent(l.Path, time.Time{}))) {
		kept = append(kept, l.excerpt(line)...)
	}
	return kept[max(0, len(kept)-maxLogLines):]
}

// excerpt returns the listed fields of one line, and the places in its stack.
func (l Log) excerpt(line string) []string {
	var entry struct {
		logLine
		Caller string `json:"caller"`
		Stack  string `json:"stacktrace"`
	}
	err := json.Unmarshal([]byte(line), &entry)
	if l.Caller != "" && entry.Caller != l.Caller {
		return nil
	}
	if err != nil {
		// Go's runtime writes a crash to the log as plain text.
		return framesOf(line)
	}
	entry.Message = safeLine(entry.Message)
	entry.Reason = safeLine(entry.Reason)
	fields, err := json.Marshal(entry.logLine)
	if err != nil {
		return nil
	}
	return append([]string{string(escape.JSON(fields))}, framesOf(entry.Stack)...)
}

func framesOf(stack string) (frames []string) {
	for line := range strings.Lines(stack) {
		if frame := stackFrame().FindString(line); frame != "" {
			frames = append(frames, frame)
		}
	}
	return frames
}
