package hint_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/tests/rig"
)

// agent has every tool but vm_recover.
func agent() hint.Reader {
	return hint.Agent(ops.Catalog(), func(tool op.Description) bool { return tool.Facts().Name != "vm_recover" })
}

func TestEachReaderGetsWhatItCanUse(t *testing.T) {
	for _, c := range []struct{ written, person, agent string }{
		{"See `mirage ls` (vm_list).", "See `mirage ls`.", "See vm_list."},
		{
			"`mirage stop --force dev` (vm_stop with force)",
			"`mirage stop --force dev`",
			"vm_stop (name: dev, force: true)",
		},
		{
			"`mirage config set mirror URL` (config_set)",
			"`mirage config set mirror URL`",
			"config_set (key: mirror, value: URL)",
		},
		{
			"`mirage set a --allow x --allow '*.y' --nested=false --disk-size` (vm_configure)",
			"`mirage set a --allow x --allow '*.y' --nested=false --disk-size`",
			"vm_configure (name: a, disk_mb, allow: [x, '*.y'], nested: false)",
		},
		{
			"`mirage forward a --rm 80` (vm_forward with action: remove and host_port: 80)",
			"`mirage forward a --rm 80`",
			"vm_forward (name: a, action: remove, host_port: 80)",
		},
		{
			"`mirage exec a -- git init` (vm_exec)",
			"`mirage exec a -- git init`",
			"vm_exec (name: a, command: git init)",
		},
		{
			"Use --exclude (exclude), --all (replace_all), -w (cwd) or --net allowlist (net).",
			"Use --exclude, --all, -w or --net allowlist.",
			"Use exclude, replace_all, cwd or net: allowlist.",
		},
		{
			"Add `--writable 'a`b' --writable 'it'\\''s' --writable c` (writable).",
			"Add `--writable 'a`b' --writable 'it'\\''s' --writable c`.",
			"Add writable: ['a`b', 'it'\\''s', c].",
		},
		{
			"Use `mirage recover a` (vm_recover), then `mirage start a` (vm_start).",
			"Use `mirage recover a`, then `mirage start a`.",
			"Use `mirage recover a`, then vm_start (name: a). A person can run that command.",
		},
		{
			"See `mirage fleet status` and `mirage fleet init`.",
			"See `mirage fleet status` and `mirage fleet init`.",
			"See `mirage fleet status` and `mirage fleet init`. A person can run those commands.",
		},
	} {
		rig.Equal(t, "for a person", hint.Person()(c.written), c.person)
		rig.Equal(t, "for an agent", agent()(c.written), c.agent)
	}
	for _, text := range []string{
		"Ask a person to run `mirage approve 12`.",
		"It refused a.test (no rule names this host), and ls --color (auto) failed.",
		"It refused a change to \"`mirage ls` (vm_list)\" and \"a\\\" --force (force)\".",
	} {
		rig.Equal(t, "for a person", hint.Person()(text), text)
		rig.Equal(t, "for an agent", agent()(text), text)
	}
}

const written = "See `mirage ls` (vm_list)."

func TestOnlyMiragesOwnWordsChange(t *testing.T) {
	failure := hint.Person().Error(errdefs.New(api.CodeNotFound, written).WithHint(written))
	rig.Equal(t, "the message", failure.Message, written)
	rig.Equal(t, "the hint", failure.Hint, "See `mirage ls`.")

	result := func(own string) string {
		r := api.RunResult{}
		r.Stdout = `{"notices":["` + written + `"],"next":"` + written + `"} <&>`
		r.Next = own
		r.Notices = []string{"first", own}
		rows := []api.MatrixRow{{Image: written, Result: &r}, {Error: own}}
		return string(op.Encode(api.MatrixResult{Runs: rows}))
	}
	rig.Equal(t, "the result", string(agent().Result(json.RawMessage(result(written)))), result("See vm_list."))
}

func TestForeignWordsSurvive(t *testing.T) {
	pieces := []string{"`mirage ls`", " (vm_list)", "--force", " (force)", " ", `"`, `\`, "'", "`", "a", "\n"}
	rapid.Check(t, func(t *rapid.T) {
		foreign := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), "")
		quoted := "It lacks " + strconv.Quote(foreign) + ". "
		if got := agent()(quoted + written); got != quoted+"See vm_list." {
			t.Fatalf("got %s", got)
		}
		if kept := hint.Verbatim(foreign); !strings.HasPrefix(agent()(kept), kept) {
			t.Fatalf("%s became %s", kept, agent()(kept))
		}
	})
}

// A guest can send any hint, and a fleet's host any result.
func FuzzRender(f *testing.F) {
	f.Add("`mirage set a --allow 'x' -- y` (vm_configure with a) `--b c` (b)")
	f.Add(`{"next":"` + written + `","notices": [ "a" ],"error":{}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if shown := hint.Person()(text); len(shown) > len(text) {
			t.Errorf("it grew to %q", shown)
		}
		agent()(text)
		if json.Valid([]byte(text)) && !json.Valid(agent().Result(json.RawMessage(text))) {
			t.Error("the result is no longer JSON")
		}
	})
}
