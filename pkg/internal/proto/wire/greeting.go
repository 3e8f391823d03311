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
	// Up is the first word of a new agent, and Down the last of one whose guest
	// is going down. Either ends the host's session.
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
	maxGreeting    = 128
)

// Greeting is one line of the handshake that precedes a session.
type Greeting struct {
	Verb    Verb
	Version int
	// Token is new for each session. It is the password on vsock, and marks
	// where the session begins on the data port.
	Token string
}

// Send writes the line. A leading line break parts it from any half line that
// a restored guest was in the middle of.
func (g Greeting) Send(w io.Writer) error {
	_, err := io.WriteString(w, "\n"+greetingPrefix+" "+string(g.Verb)+" "+strconv.Itoa(g.Version)+" "+g.Token+"\n")
	return err
}

// ReadGreeting returns the next well-formed line, and skips all else.
func ReadGreeting(r *bufio.Reader) (Greeting, error) {
	for {
		line, err := r.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return Greeting{}, err
		}
		if err != nil || len(line) > maxGreeting {
			continue
		}
		words := strings.Split(string(line[:len(line)-1]), " ")
		if len(words) < 4 || words[0] != greetingPrefix {
			continue
		}
		if version, err := strconv.Atoi(words[2]); err == nil && version > 0 {
			return Greeting{Verb(words[1]), version, words[3]}, nil
		}
	}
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
