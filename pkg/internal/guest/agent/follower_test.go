package agent_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Each session has a follower of its own, which knows only the position of the last one,
// as after a suspension. Input comes in pieces of any size, during sessions and between them.
func TestFollowersInTurnLoseAndRepeatNothing(t *testing.T) {
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		sent := make([]byte, 3*wire.InputWindow)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(sent)
		unsent := sent
		offer := func(accept func([]byte, bool) (int, error)) {
			if len(unsent) == 0 {
				return
			}
			piece := unsent[:min(len(unsent), 1<<random.IntN(21))]
			n, err := accept(piece, len(piece) == len(unsent))
			if err != nil {
				t.Fatal(err)
			}
			unsent = unsent[n:]
		}

		link := agentclient.NewLink(agenttest.Line(t))
		guest := newSwitchboard(t, link)
		var got bytes.Buffer
		follower := agentclient.NewFollower("cat", agentclient.Position{}, &got, io.Discard)
		stream, err := follower.Start(t.Context(), guest.Client, wire.Exec{Command: "echo; cat"})
		if err != nil {
			t.Fatal(err)
		}
		for {
			var following sync.WaitGroup
			following.Go(func() { _, err = stream() })
			eventually(t, "the command has started", func() bool { return follower.Position().Output > 0 })
			for range 5 {
				offer(follower.Feed)
				time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
			}
			guest.connect(t, link)
			following.Wait()
			if !errors.Is(err, wire.ErrBroken) {
				break
			}
			position := follower.Position()
			offer(position.Accept)
			follower = agentclient.NewFollower("cat", position, &got, io.Discard)
			session := agentclient.New(guest.session.Load().Open)
			stream = func() (wire.Exit, error) { return follower.Resume(t.Context(), session) }
		}
		if err != nil || !bytes.Equal(got.Bytes()[1:], sent) {
			t.Fatalf("seed %d: got %d of %d bytes, %v", seed, got.Len()-1, len(sent), err)
		}
	}
}

// The first host's hang-up must not kill the command, and its input must not come twice.
func TestAFollowerTakesOverFromExec(t *testing.T) {
	guest, dir := agenttest.Start(t), t.TempDir()
	input := make([]byte, 3*wire.InputWindow)
	exec := wire.Exec{ID: "slow", Dir: dir, Command: "echo started; until [ -e go ]; do sleep 0.05; done; wc -c"}
	lines, wait := background(t.Context(), guest, exec, agentclient.Stdio{Stdin: bytes.NewReader(input)})
	expectLine(t, lines, "started")

	var got bytes.Buffer
	position := agentclient.Position{Output: int64(len("started\n")), Pending: input, InputEnded: true}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ended := make(chan error)
	go func() {
		_, err := agentclient.NewFollower("slow", position, &got, io.Discard).Resume(ctx, guest)
		ended <- err
	}()
	if _, err := wait(); !errdefs.Is(err, api.CodeWrongState) {
		t.Errorf("the first host got %v", err)
	}
	output(t, guest, wire.Exec{Dir: dir, Command: "touch go"})
	if err := <-ended; err != nil || string(bytes.TrimSpace(got.Bytes())) != "3145728" {
		t.Errorf("got %q, %v", &got, err)
	}
}
