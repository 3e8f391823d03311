package service

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const defaultStopSignal wire.Signal = "SIGTERM"

// spec is how a service is to run.
type spec struct {
	// exec leaves the user, the environment and the folder to the guest's defaults. It names no
	// command if the service is the image's own, and the image has none.
	exec       wire.Exec
	stopSignal wire.Signal
	// digest changes with all that a running process would not notice.
	digest string
}

func specOf(service vm.Service, config vm.Config) *spec {
	process := config.Process
	s := &spec{exec: wire.Exec{Command: service.Command}, stopSignal: defaultStopSignal}
	if service.Command == "" {
		s.exec.Argv = slices.Concat(process.Entrypoint, process.Cmd)
		s.stopSignal = signalNamed(config.Container.StopSignal)
	}
	environment := slices.Sorted(slices.Values(process.Env))
	inputs := fmt.Appendf(nil, "%q %q %q %q %q", s.exec.Command, s.exec.Argv, process.User, process.Dir, environment)
	s.digest = fmt.Sprintf("%.16x", sha256.Sum256(inputs))
	return s
}

func (s *spec) hasCommand() bool { return s.exec.Command != "" || len(s.exec.Argv) > 0 }

// linuxSignals are in the order of their numbers, from 1 on. An image's numbers are Linux's,
// whatever the host is.
const linuxSignals = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT " +
	"CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"

// signalNamed reads a STOPSIGNAL, such as SIGQUIT, quit or 3. The agent knows no real-time
// signals, so those become the default, as does all else.
func signalNamed(text string) wire.Signal {
	names := strings.Fields(linuxSignals)
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	if number, err := strconv.Atoi(name); err == nil && number >= 1 && number <= len(names) {
		name = names[number-1]
	}
	if !slices.Contains(names, name) {
		return defaultStopSignal
	}
	return wire.Signal("SIG" + name)
}
