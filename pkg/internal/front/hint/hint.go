// Package hint cuts hints and notices down to what their reader can use.
//
// The code that writes one does not know who will read it, and a job's record may be read by
// both kinds of caller. So it names a step for both, and a face renders that when it shows it:
//
//	written    `mirage stop --force dev` (vm_stop)    --net allowlist (net)
//	a person   `mirage stop --force dev`              --net allowlist
//	an agent   vm_stop (name: dev, force: true)       net: allowlist
//
// An agent that is not offered the tool gets the command, and is told that a person can run it.
// Where the arguments do not follow from the command's words, give them after the tool, as in
// "`mirage exec -d` (vm_exec with background)". This package's test reads every string of the
// source, and names those that break these rules.
//
// Text in double quotes is never changed, so write a user's or a guest's words with %q, or pass
// them through Verbatim. Nor is an error's message: its next step belongs in its hint.
package hint

import (
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Reader renders a text for one caller.
type Reader func(text string) string

// Person renders for someone at a terminal or at the viewer's page.
func Person() Reader {
	return func(text string) string {
		return replaceMentions(text, func(m mention) string { return m.typed })
	}
}

// Agent renders for an MCP caller. offers says whether it has an operation as a tool.
func Agent(operations op.Catalog, offers func(op.Description) bool) Reader {
	return func(text string) string {
		commandsLeft := 0
		text = replaceMentions(text, func(m mention) string {
			if !m.isCommand {
				return asArgument(m, operations)
			}
			tool, err := operations.Find(m.name)
			if err != nil || !offers(tool) {
				commandsLeft++
				return m.typed
			}
			return asCall(m, tool)
		})
		return text + whoCanRun(text, commandsLeft)
	}
}

// whoCanRun returns the sentence to add to a text that names commands, unless it says so itself.
func whoCanRun(text string, commands int) string {
	switch {
	case commands == 0, strings.Contains(text, " person "), strings.Contains(text, " operator "):
		return ""
	case commands == 1:
		return " A person can run that command."
	default:
		return " A person can run those commands."
	}
}

// Error returns a non-nil error, classified and with its hint rendered.
func (render Reader) Error(err error) *api.Error {
	classified := errdefs.From(err)
	classified.Hint = render(classified.Hint)
	return classified
}

// Verbatim protects words that are not Mirage's own when they become part of a notice. It
// quotes them if they could be taken for a hint.
func Verbatim(text string) string {
	if Person()(text) != text {
		return strconv.Quote(text)
	}
	return text
}
