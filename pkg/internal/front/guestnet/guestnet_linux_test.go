package guestnet_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/guestnet"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

// guest is a running VM named dev, which an agent has made under the profile sandbox.
type guest struct {
	*testing.T
	engine *engine.Engine
	caller op.Caller
}

func newGuest(t *testing.T) guest {
	machinetest.New(t)
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	// This returns only when every call has ended, so it also finds those that are left over.
	t.Cleanup(local.Close)
	caller := op.As(local, op.Client{Name: "test", Profile: "sandbox"})
	_, err = op.Await(t.Context(), caller, api.VMCreate, api.CreateArgs{Name: "dev"})
	rig.Must(t, err)
	_, err = op.Await(t.Context(), caller, api.VMStart, api.StartArgs{Name: "dev"})
	rig.Must(t, err)
	return guest{T: t, engine: local, caller: caller}
}

func (g guest) sh(line string) string {
	g.Helper()
	args := api.ExecArgs{Name: "dev", CommandArgs: api.CommandArgs{Command: line}}
	result, err := op.Await(g.Context(), g.caller, api.VMExec, args)
	rig.Must(g, err)
	rig.Equal(g, "the status of "+line+": "+result.Stderr, result.ExitCode, 0)
	return result.Stdout
}

// serve has a shell line answer each connection to port 7000.
func (g guest) serve(line string) {
	g.sh("nc -ll -p 7000 -e sh -c '" + line + "' >/dev/null 2>&1 &" +
		"until netstat -ltn | grep -q :7000; do sleep 0.01; done")
}

func TestAHalfCloseReachesTheServerAndItsAnswerComesBack(t *testing.T) {
	g := newGuest(t)
	g.serve("wc -c")
	opening, cancel := context.WithCancel(t.Context())
	conn, err := guestnet.DialPort(opening, g.caller, "dev", 7000)
	cancel()
	rig.Must(t, err)
	defer conn.Close()

	rig.Must(t, conn.SetReadDeadline(time.Now()))
	_, err = conn.Read(make([]byte, 1))
	rig.Equal(t, "a deadline ends a read", errors.Is(err, os.ErrDeadlineExceeded), true)
	rig.Must(t, conn.SetReadDeadline(time.Time{}))

	_, err = conn.Write(make([]byte, 1000000))
	rig.Must(t, err)
	rig.Must(t, conn.CloseWrite())
	answer, err := io.ReadAll(conn)
	rig.Must(t, err)
	rig.Equal(t, "the answer", string(bytes.TrimSpace(answer)), "1000000")
}

func TestWhatIsWrittenJustBeforeCloseArrives(t *testing.T) {
	g := newGuest(t)
	g.serve("wc -c >/tmp/part; mv /tmp/part /tmp/count")
	conn, err := guestnet.DialPort(t.Context(), g.caller, "dev", 7000)
	rig.Must(t, err)
	_, err = conn.Write(make([]byte, 4000000))
	rig.Must(t, err)
	rig.Must(t, conn.Close())
	count := g.sh("until [ -e /tmp/count ]; do sleep 0.01; done; cat /tmp/count")
	rig.Equal(t, "the count", count, "4000000\n")
}

func TestDialItselfFails(t *testing.T) {
	g := newGuest(t)
	_, err := guestnet.DialPort(t.Context(), g.caller, "dev", 7000)
	rig.Equal(t, "a closed port is unavailable", errdefs.Is(err, api.CodeUnavailable), true)

	g.serve("true")
	stranger := op.As(g.engine, op.Client{Name: "other", Profile: "sandbox"})
	_, err = guestnet.DialPort(t.Context(), stranger, "dev", 7000)
	rig.Equal(t, "another's VM is not found", errdefs.Is(err, api.CodeNotFound), true)
}
