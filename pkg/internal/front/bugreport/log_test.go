package bugreport

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestALogKeepsOnlyItsListedFields(t *testing.T) {
	for line, want := range map[string][]string{
		`{"msg":"ended","crashed":true,"error":"canary","new_field":"canary"}`:   {`{"msg":"ended","crashed":true}`},
		`{"msg":"panic","value":"canary","stacktrace":"main.f\n\ta/b.go:12"}`:    {`{"msg":"panic"}`, "\ta/b.go:12"},
		`{"reason":"no \"canary\" at http://h/?key=canary or u:canary@h\nmore"}`: {`{"reason":"no [redacted] at [redacted] or [redacted]"}`},
		"\truntime/panic.go:860 +0x13a":                                          {"\truntime/panic.go:860"},
		"panic: canary":                                                          nil,
		`y"}`:                                                                    nil,
	} {
		if got := (Log{}).excerpt(line); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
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
