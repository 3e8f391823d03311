package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestAnyBytesAndNumbersSurvive(t *testing.T) {
	text := rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		sent := Attach{
			Exec: Exec{
				ID:       text.Draw(t, "id"),
				Argv:     rapid.SliceOfN(text, 1, 8).Draw(t, "argv"),
				Timeout:  time.Duration(rapid.Int64().Draw(t, "timeout")),
				Terminal: rapid.Ptr(rapid.Make[Size](), true).Draw(t, "terminal"),
			},
			OutputOffset: rapid.Int64().Draw(t, "offset"),
		}
		var got Attach
		if err := Unmarshal(Marshal(&sent), &got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestOldAndNewEndsUnderstandEachOther(t *testing.T) {
	type oldItem struct{ Name string }
	type newItem struct {
		Name string
		Size int
	}
	type oldMessage struct{ Items []oldItem }
	type newMessage struct {
		Items []newItem
		When  time.Time
	}
	var old oldMessage
	err := Unmarshal(Marshal(&newMessage{[]newItem{{"a", 1}, {"b", 2}}, time.Now()}), &old)
	if want := (oldMessage{[]oldItem{{"a"}, {"b"}}}); err != nil || !reflect.DeepEqual(old, want) {
		t.Errorf("the old end read %+v, %v", old, err)
	}
	var current newMessage
	err = Unmarshal(Marshal(&old), &current)
	if want := (newMessage{Items: []newItem{{"a", 0}, {"b", 0}}}); err != nil || !reflect.DeepEqual(current, want) {
		t.Errorf("the new end read %+v, %v", current, err)
	}
}

func TestZeroTimeStaysZero(t *testing.T) {
	var got Setup
	if err := Unmarshal(Marshal(&Setup{}), &got); err != nil || !got.Time.IsZero() {
		t.Fatalf("got %v, %v", got.Time, err)
	}
}

func TestSmallMessageCannotClaimMuchMemory(t *testing.T) {
	data := Marshal(&struct{ Items []None }{make([]None, 1<<20)})
	if err := Unmarshal(data, &struct{ Items []Setup }{}); !errdefs.Is(err, api.CodeCorrupt) {
		t.Fatalf("got %v", err)
	}
}

func TestByteStreamEndsOnlyWhenItsWriterSays(t *testing.T) {
	sent := bytes.Repeat([]byte("0123456789"), maxData/4)
	var stream bytes.Buffer
	conn := NewConn(&stream)
	if _, err := conn.Write(sent); err != nil || conn.CloseWrite() != nil {
		t.Fatal(err)
	}
	whole := stream.Bytes()
	if err := iotest.TestReader(NewConn(bytes.NewBuffer(whole)), sent); err != nil {
		t.Error(err)
	}
	for _, cut := range []int{0, 3, 100, len(whole) - headerSize, len(whole) - 1} {
		_, err := io.ReadAll(NewConn(bytes.NewBuffer(whole[:cut])))
		if !errors.Is(err, ErrBroken) || errors.Is(err, io.EOF) {
			t.Errorf("cut at %d: got %v", cut, err)
		}
	}
}

func TestFailureKeepsItsClassAndLosesItsEscapes(t *testing.T) {
	conn := NewConn(&bytes.Buffer{})
	if err := conn.Fail(errdefs.New(api.CodeNoSpace, "full\x1b[2J\n").WithHint("Free some.")); err != nil {
		t.Fatal(err)
	}
	got := errdefs.From(conn.Receive(&None{}))
	if got.Code != api.CodeNoSpace || got.Message != `full\x1b[2J\n` || got.Hint != "Free some." {
		t.Fatalf("got %+v", got)
	}
}

func TestOversizedFrameIsRefusedUnread(t *testing.T) {
	oversized := NewConn(bytes.NewBufferString("\x04\xff\xff\xff\xff"))
	if _, _, err := oversized.ReadFrame(); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestHandshakeFindsItsPlaceInStaleBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const token = "QQQ7THE5TOKEN"
		stale := rapid.SliceOfN(rapid.Byte(), 0, 500).Draw(t, "stale")
		stale = append(stale, token[:rapid.IntRange(0, len(token)-1).Draw(t, "half")]...)
		port := bufio.NewReaderSize(iotest.HalfReader(strings.NewReader(string(stale)+token+"session")), 32)
		if err := SkipPast(port, token); err != nil {
			t.Fatal(err)
		}
		if rest, _ := io.ReadAll(port); string(rest) != "session" {
			t.Fatalf("the session begins with %q", rest)
		}

		control := bytes.NewBuffer(stale)
		sent := Greeting{Verb: Ready, Token: token}
		if err := sent.Send(control); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadGreeting(bufio.NewReaderSize(control, 64)); got != sent {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func FuzzUnmarshal(f *testing.F) {
	for _, message := range messages() {
		fill(reflect.ValueOf(message).Elem(), "")
		f.Add(Marshal(message))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		again := messages()
		for i, message := range messages() {
			if Unmarshal(data, message) != nil {
				continue
			}
			err := Unmarshal(Marshal(message), again[i])
			if err != nil || !bytes.Equal(Marshal(again[i]), Marshal(message)) {
				t.Fatalf("%+v came back as %+v, %v", message, again[i], err)
			}
		}
	})
}

func FuzzStream(f *testing.F) {
	f.Add([]byte("\x04\x00\x00\x00\x02hi\x05\x00\x00\x00\x00"))
	f.Add([]byte("\x02\x00\x00\x00\x04\x01x\x01\x1b"))
	f.Add([]byte("\nmirage up 1 \n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		read, err := io.ReadAll(NewConn(bytes.NewBuffer(data)))
		if len(read) > len(data) || err != nil && strings.ContainsAny(err.Error(), "\x1b\r\n") {
			t.Fatalf("read %q, %q", read, err)
		}
		greeting, err := ReadGreeting(bufio.NewReader(bytes.NewReader(data)))
		if err == nil && !wellFormedGreeting.Match(data) {
			t.Fatalf("accepted %+v", greeting)
		}
	})
}

var wellFormedGreeting = regexp.MustCompile(`mirage [^ ]* \+?0*[1-9][0-9]* `)

func TestAGreetingNeedsAPositiveVersion(t *testing.T) {
	const lines = "mirage up 0 A\nmirage up -1 B\nmirage up x C\nmirage up D\nmirage ready 2 E\n"
	got, err := ReadGreeting(bufio.NewReader(strings.NewReader(lines)))
	if want := (Greeting{Verb: Ready, Token: "E"}); err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
}
