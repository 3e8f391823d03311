package audit

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestLargeCallsPushNoOtherOutOfTheTrail(t *testing.T) {
	trail := Trail{dir: t.TempDir(), maxBytes: 64 << 10, maxFiles: 1}
	record := func(id, command string) {
		intent := callOn(id, "web", "1111111111111111")
		intent.Contents = testContents
		intent.Args = op.Encode(api.CommandArgs{Command: command})
		rig.Must(t, trail.Begin(intent))
		trail.End(intent, op.Result{Value: []byte(`{"exit_code":0}`)}, nil)
	}
	script := strings.Repeat("rm -r /data\n", 200)
	record("first", script)
	for i := range 12 {
		record(fmt.Sprint(i), strings.Repeat("x ", 20<<10))
	}

	var entries []Entry
	rig.Must(t, trail.Each(Query{VM: "web"}, func(entry Entry) error {
		entries = append(entries, entry)
		return nil
	}))
	rig.Equal(t, "the calls", len(entries), 13)
	var first api.CommandArgs
	rig.Must(t, json.Unmarshal(entries[0].Args, &first))
	rig.Equal(t, "the first command", first.Command, script)
	rig.Contains(t, string(entries[1].Args), `"command":"x x `, " more bytes]")

	for i := range 100 {
		record(fmt.Sprint("more", i), strings.Repeat("x ", 4<<10))
	}
	rig.Equal(t, "the archive's full files", len(trail.archive().rotatedFiles()), trail.maxFiles)
}

func TestAnEntryOfTheArchiveIsSmall(t *testing.T) {
	texts := rapid.Custom(func(t *rapid.T) string {
		unit := rapid.SampledFrom([]string{"x", "\x01", "é", `"`}).Draw(t, "unit")
		return strings.Repeat(unit, rapid.SampledFrom([]int{0, 1, 100, 700, 5000}).Draw(t, "count"))
	})
	lists := rapid.SliceOfN(texts, 0, 5)
	rapid.Check(t, func(t *rapid.T) {
		args := api.CommandArgs{
			Command: "make " + texts.Draw(t, "command"),
			Argv:    lists.Draw(t, "argv"),
			Env:     lists.Draw(t, "env"),
		}
		name := strings.Repeat("n", 63)
		entry := Entry{
			Args:    op.Encode(args),
			Program: texts.Draw(t, "program"),
			Error:   texts.Draw(t, "error"),
			Writes:  lists.Draw(t, "writes"),
			Written: lists.Draw(t, "written"),
			VMs:     slices.Repeat([]string{name}, 100),
			Targets: slices.Repeat([]op.Target{{Kind: op.VMTarget, Name: name, ID: "1111111111111111"}}, 100),
		}.shortened()
		err := json.Unmarshal(entry.Args, &args)
		if size := len(op.Encode(entry)); err != nil || size > 10<<10 || !strings.HasPrefix(args.Command, "make ") {
			t.Fatalf("%d bytes, %v: %.200s", size, err, entry.Args)
		}
	})
}
