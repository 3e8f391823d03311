package bugreport

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestALogKeepsOnlyItsListedFields(t *testing.T) {
	for _, test := range []struct {
		line string
		want []string
	}{
		{
			line: `{"msg":"ended","crashed":true,"error":"canary","new_field":"canary"}`,
			want: []string{`{"msg":"ended","crashed":true}`},
		},
		{
			line: `{"msg":"panic","value":"canary","stacktrace":"main.f\n\ta/b.go:12"}`,
			want: []string{`{"msg":"panic"}`, "\ta/b.go:12"},
		},
		{
			line: `{"reason":"no \"canary\" at http://h/?key=canary or u:canary@h\nmore"}`,
			want: []string{`{"reason":"no [redacted] at [redacted] or [redacted]"}`},
		},
		{line: "\truntime/panic.go:860 +0x13a", want: []string{"\truntime/panic.go:860"}},
		{line: "panic: canary"},
		{line: `y"}`},
	} {
		if got := (Log{}).excerpt(test.line); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.line, got, test.want)
		}
	}
}

func TestACallerSeesOnlyItsOwnLines(t *testing.T) {
	log := Log{Caller: "me"}
	for line, want := range map[string]int{
		`{"msg":"call","caller":"me"}`:    1,
		`{"msg":"call","caller":"other"}`: 0,
		`{"msg":"started"}`:               0,
		"\truntime/panic.go:860":          0,
	} {
		if got := log.excerpt(line); len(got) != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
}

func FuzzExcerpt(f *testing.F) {
	f.Add(`a "quote" \ and` + "\n\x1b[2J")
	f.Add(`{"msg":"\u001b[2J","op":"\u009b"}`)
	f.Fuzz(func(t *testing.T, outside string) {
		const canary = "canary4711"
		quoting, err := json.Marshal(map[string]string{
			"error":  outside + canary,
			"reason": "cannot run " + strconv.Quote(outside+canary),
		})
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(Log{}.excerpt(string(quoting)), ""); strings.Contains(got, canary) {
			t.Errorf("kept %s", got)
		}
		if got := strings.Join(Log{}.excerpt(outside), ""); strings.ContainsAny(got, "\x1b\u009b\n") {
			t.Errorf("kept a control code: %q", got)
		}
	})
}
