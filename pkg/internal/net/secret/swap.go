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
		value, placeholder := string(secret.Value), secret.Placeholder()
		// A program that started before a form was chosen holds the default placeholder.
		replacements = append(replacements, placeholder, value, Placeholder(secret.Name), value)
		s.conceal(value, placeholder)
	}
	s.injecting = strings.NewReplacer(replacements...)
	return s
}

func (s *swap) conceal(text, shown string) {
	if len(text) >= minHiddenSize {
		s.hidden = append(s.hidden, pair{[]byte(text), []byte(shown)})
		slices.SortStableFunc(s.hidden, func(a, b pair) int { return len(b.real) - len(a.real) })
	}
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

// hideIn returns what can be shown of data. Unless data is the last, the rest is
// a tail that may turn out to begin a value.
func (s *swap) hideIn(data []byte, last bool) (shown, rest []byte) {
	for {
		at, found := len(data), pair{}
		for _, hidden := range s.hidden {
			if i := bytes.Index(data, hidden.real); i >= 0 && i < at {
				at, found = i, hidden
			}
		}
		if open := s.openEnd(data); !last && open <= at {
			return append(shown, data[:open]...), data[open:]
		}
		shown = append(append(shown, data[:at]...), found.shown...)
		if data = data[at+len(found.real):]; len(data) == 0 {
			return shown, nil
		}
	}
}

// openEnd returns where the longest unfinished value starts, or the length of data.
func (s *swap) openEnd(data []byte) int {
	open := len(data)
	for _, hidden := range s.hidden {
		for i := max(0, len(data)-len(hidden.real)+1); i < open; i++ {
			if bytes.HasPrefix(hidden.real, data[i:]) {
				open = i
			}
		}
	}
	return open
}

// hideInBody holds back no more than it must, so streamed replies stay live.
func (s *swap) hideInBody(body io.ReadCloser) io.ReadCloser {
	return &hidingBody{ReadCloser: body, swap: s}
}

type hidingBody struct {
	io.ReadCloser
	swap        *swap
	ready, held []byte
	err         error
}

func (b *hidingBody) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.ready, b.held = b.swap.hideIn(append(b.held, p[:n]...), errors.Is(b.err, io.EOF))
	}
	n := copy(p, b.ready)
	if b.ready = b.ready[n:]; len(b.ready) > 0 {
		return n, nil
	}
	return n, b.err
}
