package agent

import (
	"errors"
	"testing"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

func TestALateCallOfALostSessionTakesNoCommandOver(t *testing.T) {
	server := New(Basic{})
	request := wire.Attach{Exec: wire.Exec{ID: "job", Command: "cat"}, Stdin: true}
	current := &follower{}
	command, err := server.attach(request, current, func() bool { return false })
	rig.Must(t, err)
	defer command.detach(current, false)

	request.Resume = true
	_, err = server.attach(request, &follower{}, func() bool { return true })

	rig.Equal(t, "the late call fails", errors.Is(err, wire.ErrBroken), true)
	command.update(func() {
		rig.Equal(t, "the command keeps its follower", command.reader == current, true)
	})
}
