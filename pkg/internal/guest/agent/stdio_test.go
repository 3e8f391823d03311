package agent

import (
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig"
)

func TestASlowStartOfAnotherCommandDoesNotCountAsHeldOutput(t *testing.T) {
	streams, err := openStdio(nil, false)
	rig.Must(t, err)
	defer streams.close()
	stillOpen := make(chan bool, 1)
	go pump(streams.stdout, func([]byte) {}, func(open bool) { stillOpen <- open })

	// A fork holds this lock, and a copy of each descriptor, until its exec.
	syscall.ForkLock.Lock()
	inherited, err := unix.Dup(int(streams.childOut))
	time.AfterFunc(3*lingerTimeout, func() {
		rawFile(inherited).close()
		syscall.ForkLock.Unlock()
	})
	rig.Must(t, err)
	streams.commandEnded()

	rig.Equal(t, "the output counts as held", <-stillOpen, false)
}
