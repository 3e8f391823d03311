package screen

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// recorder is a screen of 2560x1600 that notes its events.
type recorder struct {
	events []Event
	// after runs once a batch has been noted, and gives its error.
	after func() error
}

func (r *recorder) Capture(context.Context) (*image.RGBA, error) {
	return &image.RGBA{Rect: image.Rect(0, 0, 2560, 1600)}, nil
}

func (r *recorder) Send(_ context.Context, events ...Event) error {
	r.events = append(r.events, events...)
	if r.after != nil {
		return r.after()
	}
	return nil
}

func (r *recorder) Close() error { return nil }

// String writes a press as +KEY, a release as -KEY, and the pointer as X,Y:BUTTONS.
func (r *recorder) String() string {
	names := map[Key]string{
		Shift: "shift", Control: "ctrl", Super: "cmd",
		Return: "return", Tab: "tab", PageUp: "pageup", F1 + 11: "f12",
	}
	var words []string
	for _, event := range r.events {
		switch event := event.(type) {
		case KeyEvent:
			name, ok := names[event.Key]
			if !ok {
				name = string(rune(event.Key))
			}
			words = append(words, map[bool]string{true: "+", false: "-"}[event.Down]+name)
		case PointerEvent:
			words = append(words, fmt.Sprintf("%d,%d:%d", event.At.X, event.At.Y, event.Buttons))
		}
	}
	return strings.Join(words, " ")
}

func (r *recorder) holdsNothing() bool {
	down, buttons := map[Key]bool{}, Buttons(0)
	for _, event := range r.events {
		switch event := event.(type) {
		case KeyEvent:
			if delete(down, event.Key); event.Down {
				down[event.Key] = true
			}
		case PointerEvent:
			buttons = event.Buttons
		}
	}
	return len(down) == 0 && buttons == 0
}

func actions(t *testing.T, list string) (all []api.InputAction) {
	if err := json.Unmarshal([]byte("["+list+"]"), &all); err != nil {
		t.Fatal(err)
	}
	return all
}

func TestActionsBecomeEvents(t *testing.T) {
	for _, c := range []struct{ list, want string }{
		{
			`{"type":"type","text":"aB?\t\r\n"}`,
			"+a -a +shift +B -B -shift +shift +? -? -shift +tab -tab +return -return",
		},
		{`{"type":"keys","keys":"cmd+shift+4"}`, "+cmd +shift +4 -4 -shift -cmd"},
		{`{"type":"keys","keys":"Ctrl+C ctrl+shift+t"}`, "+ctrl +c -c -ctrl +ctrl +shift +T -T -shift -ctrl"},
		{
			`{"type":"keys","keys":"ctrl++ Page_Up F12"}`,
			"+ctrl +shift ++ -+ -shift -ctrl +pageup -pageup +f12 -f12",
		},
		{`{"type":"keys","keys":"tab","count":2}`, "+tab -tab +tab -tab"},
		{`{"type":"move","x":1279,"y":799},{"type":"wait","ms":1}`, "2559,1599:0"},
		{`{"type":"click","x":0,"y":0,"button":"right","count":2}`, "1,1:0 1,1:4 1,1:0 1,1:4 1,1:0"},
		{`{"type":"click","x":5,"y":6,"keys":"ctrl"}`, "+ctrl 11,13:0 11,13:1 11,13:0 -ctrl"},
		{`{"type":"scroll","x":0,"y":0,"dy":-1,"dx":1}`, "1,1:0 1,1:8 1,1:0 +shift 1,1:0 1,1:16 1,1:0 -shift"},
		{
			`{"type":"drag","x":0,"y":0,"to_x":5,"to_y":0,"count":-1}`,
			"1,1:0 1,1:1 2,1:1 3,1:1 4,1:1 5,1:1 6,1:1 7,1:1 8,1:1 9,1:1 10,1:1 11,1:1 11,1:0",
		},
	} {
		var screen recorder
		err := Perform(t.Context(), &screen, View{}, actions(t, c.list))
		if err != nil || screen.String() != c.want {
			t.Errorf("%s: %v\n got %s\nwant %s", c.list, err, &screen, c.want)
		}
	}
}

func TestOneBadActionSendsNothing(t *testing.T) {
	for action, want := range map[string]string{
		`{"type":"type","text":"café"}`:                    `'é' (U+00E9) cannot be typed`,
		`{"type":"type","text":"\u001b"}`:                  `U+001B`,
		`{"type":"type"}`:                                  "needs text",
		`{"type":"click","x":1280,"y":3}`:                  "1280,3 is off the screen, whose picture is 1280x800",
		`{"type":"drag","x":1,"y":1,"to_x":-1,"to_y":1}`:   "-1,1 is off the screen",
		`{"type":"drag","x":1,"y":1}`:                      "needs to_x and to_y",
		`{"type":"click","x":1}`:                           "needs x and y",
		`{"type":"click","x":1,"y":1,"text":"a"}`:          "only a type action has text",
		`{"type":"click","x":1,"y":1,"button":"back"}`:     "the buttons are",
		`{"type":"scroll","x":1,"y":1}`:                    "needs dx or dy",
		`{"type":"keys","keys":"ctrl+entre"}`:              `no key "entre"`,
		`{"type":"keys","keys":"ctrl+"}`:                   `no key ""`,
		`{"type":"keys","keys":"a+b+c+d+e+f+g"}`:           "more than 6 keys",
		`{"type":"keys","keys":"a","count":1000000000000}`: "at most 20000",
		`{"type":"wait"}`:                                  "needs ms",
		`{"type":"tap"}`:                                   "the types are",
	} {
		var screen recorder
		err := Perform(t.Context(), &screen, View{}, actions(t, `{"type":"type","text":"rm"},`+action))
		if err == nil || errdefs.Is(err, api.CodeInternal) ||
			!strings.HasPrefix(err.Error(), "action 2 ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", action, err, want)
		}
		if len(screen.events) > 0 {
			t.Errorf("%s: sent %s", action, &screen)
		}
	}
}

func TestNothingStaysHeldWhereverInputBreaksOff(t *testing.T) {
	list := actions(t, `{"type":"type","text":"A"},{"type":"click","x":1,"y":1,"keys":"ctrl+alt"}`)
	for batch := range 4 {
		for _, failure := range []error{errors.New("a passing fault"), nil} {
			ctx, cancel := context.WithCancel(t.Context())
			screen, sent := &recorder{}, 0
			screen.after = func() error {
				if sent++; sent != batch+1 {
					return nil
				}
				cancel()
				return failure
			}
			if err := Perform(ctx, screen, View{}, list); err == nil || !screen.holdsNothing() {
				t.Errorf("after batch %d and %v: %v, %s", batch, failure, err, screen)
			}
			cancel()
		}
	}
}

func TestEveryStrokeIsBalanced(t *testing.T) {
	key := rapid.SampledFrom([]string{"shift", "ctrl", "CMD", "a", "Z", "?", "4", "f1", "plus"})
	rapid.Check(t, func(t *rapid.T) {
		keys, err := parseChord(strings.Join(rapid.SliceOfN(key, 1, maxCombination).Draw(t, "keys"), "+"))
		if screen := (&recorder{events: keys.stroke()}); err != nil || !screen.holdsNothing() {
			t.Fatalf("%v: %s", err, screen)
		}
	})
}

func FuzzParseChord(f *testing.F) {
	for _, seed := range []string{"cmd+shift+4", "+", "++", "ctrl++", "", "é", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		keys, err := parseChord(text)
		if (err == nil) != (len(keys) > 0) || (err != nil && !errdefs.Is(err, api.CodeInvalidArgument)) {
			t.Errorf("%q gives %v, %v", text, keys, err)
		}
	})
}
