package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
)

// Verb says what a Greeting means.
type Verb string

// The verbs.
const (
	// An agent sends Up when it starts, and Down when it is about to exit. Either ends the
	// host's session.
	Up   Verb = "up"
	Down Verb = "down"
	// UseSerial and UseVsock have the agent drop its session and expect the next
	// on that transport. UseVsock is also the first line of a vsock connection.
	UseSerial Verb = "serial"
	UseVsock  Verb = "vsock"
	// Ready answers them, with the same token.
	Ready Verb = "ready"
)

const (
	greetingPrefix = "mirage"
	// greetingVersion is the third word of every greeting. Nothing depends on its value, but
	// the agents in saved memories skip a line that has no positive number there.
	greetingVersion = "1"
	maxGreeting     = 128
)

// Greeting is one line of the handshake that precedes a session.
type Greeting struct {
	Verb Verb
	// Token is new for each session. It is the password on vsock, and marks
	// where the session begins on the data port.
	Token string
}

// Send writes the line. It begins with a line break, because a restored guest may have been
// saved in the middle of another line.
func (g Greeting) Send(w io.Writer) error {
	words := []string{greetingPrefix, string(g.Verb), greetingVersion, g.Token}
	_, err := io.WriteString(w, "\n"+strings.Join(words, " ")+"\n")
	return err
}

// ReadGreeting returns the next well-formed line, and skips all others.
func ReadGreeting(r *bufio.Reader) (Greeting, error) {
	for {
		line, err := r.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return Greeting{}, err
		}
		if greeting, ok := parseGreeting(line); ok {
			return greeting, nil
		}
	}
}

// parseGreeting reads "mirage VERB VERSION TOKEN\n".
func parseGreeting(line []byte) (Greeting, bool) {
	if len(line) > maxGreeting {
		return Greeting{}, false
	}
	words := strings.Split(strings.TrimSuffix(string(line), "\n"), " ")
	if len(words) < 4 || words[0] != greetingPrefix {
		return Greeting{}, false
	}
	if version, err := strconv.Atoi(words[2]); err != nil || version < 1 {
		return Greeting{}, false
	}
	return Greeting{Verb: Verb(words[1]), Token: words[3]}, true
}

// SkipPast discards what an earlier session left on the data port, up to and
// including token. The reader's buffer must be larger than the token.
func SkipPast(r *bufio.Reader, token string) error {
	for {
		if _, err := r.Peek(len(token)); err != nil {
			return err
		}
		// Neither peeking at buffered bytes nor discarding them can fail.
		buffered, _ := r.Peek(r.Buffered())
		if at := bytes.Index(buffered, []byte(token)); at >= 0 {
			_, _ = r.Discard(at + len(token))
			return nil
		}
		_, _ = r.Discard(len(buffered) - len(token) + 1)
	}
}
