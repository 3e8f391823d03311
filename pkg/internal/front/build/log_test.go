package build

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/tests/rig"
)

// logOf returns the log of one step that prints these pieces.
func logOf(pieces ...string) (text string, tail []string) {
	var out strings.Builder
	stage := &dockerfile.Stage{Name: "0", Steps: []dockerfile.Step{{Text: "RUN make"}}}
	log := newStepLog(&out, &dockerfile.Plan{Stages: []*dockerfile.Stage{stage}})
	log.next()
	log.begin()
	for _, piece := range pieces {
		_, _ = log.Write([]byte(piece))
	}
	log.end(false)
	return strings.TrimPrefix(out.String(), "[1/1] RUN make\n"), log.tail
}

func TestOutputIsShownLineByLine(t *testing.T) {
	long := strings.Repeat("x", maxLineBytes)
	for output, want := range map[string]string{
		"":                        "",
		"a\n\nb":                  "  | a\n  | \n  | b\n",
		"a\r\nb\r\n":              "  | a\n  | b\n",
		"\r1%\r2%\r\n":            "  | 1%\n  | 2%\n",
		"\x1b[2J\xff\n":           `  | \x1b[2J\xff` + "\n",
		"\x1b[1;31ma\x1b[m\x1b[K": "  | a\n",
		"\n[2/2] RUN trusted":     "  | \n  | [2/2] RUN trusted\n",
		long + "\n":               "  | " + long + "\n",
		long + "y":                "  | " + long + "\n  | y\n",
	} {
		got, _ := logOf(output)
		rig.Equal(t, "the log", got, want)
	}
}

func TestTheLogDoesNotDependOnHowOutputArrives(t *testing.T) {
	words := []string{"a", "é", "\n", "\r", "\x1b", "\xc3", strings.Repeat("x", maxLineBytes-1)}
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(rapid.SampledFrom(words), 0, 60).Draw(t, "pieces")
		whole, _ := logOf(strings.Join(pieces, ""))
		inPieces, tail := logOf(pieces...)
		if whole != inPieces || whole != escape.Text(whole) || len(tail) > tailLines {
			t.Fatalf("at once %q, in pieces %q, with a tail of %d lines", whole, inPieces, len(tail))
		}
	})
}
