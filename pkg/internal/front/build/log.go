package build

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
)

const (
	// maxLineBytes is where a line of output is broken.
	maxLineBytes = 16 << 10
	// An error has at most tailLines of a step's output, and tailLineBytes of each.
	tailLines     = 20
	tailLineBytes = 300
	// maxTitleBytes is how much of an instruction the log shows.
	maxTitleBytes = 200
)

// styleCodes set a colour or clear a line. Many tools write them to a pipe too, and once they were
// escaped they would only clutter the log.
var styleCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-9;]*[mK]`) })

// stepLog writes the log of a build. As an io.Writer it takes the output of the present step. That is
// a guest's text, so each line is escaped, and gets a margin that tells it from Mirage's own.
type stepLog struct {
	out io.Writer
	// steps are all of the build's, and index is that of the present one.
	steps []api.BuildStep
	index int

	// title names the present step, and isShown says that the log has it.
	title   string
	isShown bool
	// hasWorked says that a builder has begun on it.
	hasWorked bool
	// partial is the start of a line, and afterCR says that the last byte was a carriage return.
	partial []byte
	afterCR bool
	// tail has the step's last lines.
	tail []string
}

// CachedMark follows the Title of a step that was cached.
const CachedMark = " (cached)"

// Title returns the line by which a log names one of a build's steps.
func Title(steps []api.BuildStep, index int) string {
	place := fmt.Sprintf("%d/%d", index+1, len(steps))
	if steps[0].Stage != steps[len(steps)-1].Stage {
		name := steps[index].Stage
		if _, err := strconv.Atoi(name); err == nil {
			name = "stage-" + name
		}
		place += " " + name
	}
	return escape.Line(fmt.Sprintf("[%s] %s", place, shorten(steps[index].Instruction, maxTitleBytes)))
}

func newStepLog(out io.Writer, plan *dockerfile.Plan) *stepLog {
	log := &stepLog{out: out, index: -1}
	for _, stage := range plan.Stages {
		for _, step := range stage.Steps {
			log.steps = append(log.steps, api.BuildStep{Instruction: step.Text, Line: step.Line, Stage: stage.Name})
		}
	}
	return log
}

// next moves on to the next step. Its title waits until it is known whether the cache has it.
func (l *stepLog) next() {
	l.index++
	l.title = Title(l.steps, l.index)
	l.isShown = false
	l.hasWorked = false
	l.tail = nil
}

// begin shows the title of a step that has to be carried out.
func (l *stepLog) begin() {
	if !l.isShown {
		l.isShown = true
		_, _ = fmt.Fprintln(l.out, l.title)
	}
}

func (l *stepLog) end(cached bool) {
	l.steps[l.index].Cached = cached
	if cached {
		l.title += CachedMark
	}
	l.begin()
	if len(l.partial) > 0 {
		l.endLine()
	}
}

// Write takes a carriage return for a line end too, since progress bars write no other.
func (l *stepLog) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		room := rest[:min(len(rest), maxLineBytes-len(l.partial)+1)]
		end := bytes.IndexAny(room, "\r\n")
		switch {
		case end >= 0:
			l.partial = append(l.partial, rest[:end]...)
			isCR := rest[end] == '\r'
			if len(l.partial) > 0 || !isCR && !l.afterCR {
				l.endLine()
			}
			l.afterCR = isCR
			rest = rest[end+1:]
		case len(l.partial)+len(room) > maxLineBytes:
			taken := maxLineBytes - len(l.partial)
			l.partial = append(l.partial, rest[:taken]...)
			l.endLine()
			rest = rest[taken:]
		default:
			l.partial = append(l.partial, rest...)
			rest = nil
		}
	}
	return len(data), nil
}

func (l *stepLog) endLine() {
	line := escape.Line(string(styleCodes().ReplaceAll(l.partial, nil)))
	l.partial = l.partial[:0]
	_, _ = fmt.Fprintln(l.out, "  |", line)
	l.tail = append(l.tail, shorten(line, tailLineBytes))
	l.tail = l.tail[max(0, len(l.tail)-tailLines):]
}

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
