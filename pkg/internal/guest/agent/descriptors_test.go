package agent_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

func TestCommandsLeaveNoDescriptorOpen(t *testing.T) {
	guest := agenttest.Start(t)
	garbage := t.TempDir() + "/garbage"
	rig.Must(t, os.WriteFile(garbage, []byte{0, 1}, 0o755))
	runEachKind := func() {
		for _, exec := range []wire.Exec{
			{Command: "echo out; echo err >&2"},
			{Command: "exec <&- >&- 2>&-; sleep 0.01"},
			{Command: "echo out", Terminal: &wire.Size{Rows: 24, Columns: 80}},
			{Argv: []string{garbage}},
		} {
			for _, stdio := range []agentclient.Stdio{{}, {Stdin: strings.NewReader("in")}} {
				_, err := guest.Exec(t.Context(), exec, stdio)
				rig.Must(t, err)
			}
		}
	}
	openDescriptors := func() int {
		open, err := os.ReadDir("/dev/fd")
		rig.Must(t, err)
		return len(open)
	}

	runEachKind() // the runtime opens some of its own the first time
	before := openDescriptors()
	for range 10 {
		runEachKind()
	}
	rig.Eventually(t, "they are closed", func() bool { return openDescriptors() <= before })
}
