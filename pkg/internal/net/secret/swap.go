package secret

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// minHiddenSize keeps a value such as "1" from rewriting every reply.
const minHiddenSize = 8

// swap puts values into one request, and takes them out of its reply again,
// since servers quote credentials in errors and debugging output.
type swap struct {
	injecting *strings.Replacer
	hidden    []pair
}

// pair is a text that the guest may not see, and what it sees instead.
type pair struct{ real, shown []byte }

func newSwap(secrets []record) *swap {
	s := new(swap)
	var replacements []string
	for _, secret := range secrets {
		value := string(secret.Value)
		placeholder := secret.Placeholder()
		// A program that started before a form was chosen holds the default placeholder.
		replacements = append(replacements, placeholder, value, Placeholder(secret.Name), value)
		s.conceal(value, placeholder)
	}
	s.injecting = strings.NewReplacer(replacements...)
	return s
}

// conceal has replies show shown in the place of text.
func (s *swap) conceal(text, shown string) {
	if len(text) < minHiddenSize {
		return
	}
	s.hidden = append(s.hidden, pair{real: []byte(text), shown: []byte(shown)})
	// Longest first, so that a value wins over another that it begins with.
	slices.SortStableFunc(s.hidden, func(a, b pair) int { return len(b.real) - len(a.real) })
}

func (s *swap) inject(header http.Header) {
	for name, values := range header {
		for i, value := range values {
			values[i] = s.injecting.Replace(value)
			if name == "Authorization" && i == 0 {
				values[i] = s.injectBasic(values[i])
			}
		}
	}
}

// injectBasic reaches into Basic authentication, which is how git sends a token.
func (s *swap) injectBasic(value string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	plain, err := base64.StdEncoding.DecodeString(encoded)
	if !strings.EqualFold(scheme, "Basic") || err != nil {
		return value
	}
	injected := s.injecting.Replace(string(plain))
	if injected == string(plain) {
		return value
	}
	injected = base64.StdEncoding.EncodeToString([]byte(injected))
	s.conceal(injected, encoded)
	return scheme + " " + injected
}

func (s *swap) hide(text string) string {
	shown, _ := s.hideIn([]byte(text), true)
	return string(shown)
}

func (s *swap) hideInHeader(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = s.hide(value)
		}
	}
}

// hideIn replaces the hidden texts in data. If more data follows, it returns as rest a tail
// that may turn out to begin such a text. The caller puts that before the next data.
func (s *swap) hideIn(data []byte, last bool) (shown, rest []byte) {
	for {
		at, found := s.firstHidden(data)
		if partial := s.partialAtEnd(data); !last && partial <= at {
			return append(shown, data[:partial]...), data[partial:]
		}
		shown = append(shown, data[:at]...)
		shown = append(shown, found.shown...)
		data = data[at+len(found.real):]
		if len(data) == 0 {
			return shown, nil
		}
	}
}

// firstHidden returns the first hidden text in data and where it starts. If there is none,
// that is an empty pair at the end of data.
func (s *swap) firstHidden(data []byte) (at int, found pair) {
	at = len(data)
	for _, hidden := range s.hidden {
		if i := bytes.Index(data, hidden.real); i >= 0 && i < at {
			at = i
			found = hidden
		}
	}
	return at, found
}

// partialAtEnd returns where the longest tail of data starts that begins a hidden text but
// does not complete it. If there is none, it returns the length of data.
func (s *swap) partialAtEnd(data []byte) int {
	start := len(data)
	for _, hidden := range s.hidden {
		for i := max(0, len(data)-len(hidden.real)+1); i < start; i++ {
			if bytes.HasPrefix(hidden.real, data[i:]) {
				start = i
			}
		}
	}
	return start
}

// hideInBody holds back no more than it must, so streamed replies stay live.
func (s *swap) hideInBody(body io.ReadCloser) io.ReadCloser {
	return &hidingBody{ReadCloser: body, swap: s}
}

type hidingBody struct {
	io.ReadCloser
	swap *swap
	// ready can be given to the guest. held may begin a hidden text, so it waits for more.
	ready []byte
	held  []byte
	err   error
}

func (b *hidingBody) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.ready, b.held = b.swap.hideIn(append(b.held, p[:n]...), errors.Is(b.err, io.EOF))
	}
	n := copy(p, b.ready)
	b.ready = b.ready[n:]
	if len(b.ready) > 0 {
		return n, nil
	}
	return n, b.err
}
