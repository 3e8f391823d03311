package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/guest/boot"
	"github.com/mirage/mirage/pkg/internal/guest/stage"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This file is the process that becomes the command of a build's step. It has to be one of this
// program at first, because only a process inside a PID namespace can mount that one's /proc.

// StepFlag is the argument with which this program must call BecomeStep.
const StepFlag = "--build-step"

type stepRequest struct {
	wire.RunStep
	// ExtraTrust says that the builder trusts authorities of the host's, which the step must too.
	ExtraTrust bool
}

type stepReply struct {
	Stubs []stage.Stub
}

// BecomeStep never returns. If the command cannot run, it says why and exits as a shell would.
func BecomeStep() {
	err := becomeStep()
	fmt.Fprintln(os.Stderr, "mirage:", err)
	if cannotRun, ok := errors.AsType[*cannotRunError](err); ok {
		os.Exit(cannotRun.code)
	}
	os.Exit(wire.ExitNotExecutable)
}

func becomeStep() error {
	conn := wire.NewConn(parentSocket())
	var request stepRequest
	if err := conn.Receive(&request); err != nil {
		return err
	}
	var authorities string
	if request.ExtraTrust {
		authorities = readFileOrEmpty("/" + systemBundles[0])
	}
	if request.NoNetwork {
		if err := boot.RaiseLoopback(); err != nil {
			return err
		}
	}
	stubs, err := stage.Enter(request.RunStep)
	if err != nil {
		return err
	}
	if err := conn.Send(&stepReply{Stubs: stubs}); err != nil {
		return err
	}

	// From here on every path is the stage's, so a command is resolved as in any guest.
	server := &Server{machine: Basic{}}
	server.defaults.Store(&defaults{user: request.User, dir: request.Dir})
	program, err := server.resolve(wire.Exec{Argv: request.Argv, Env: request.Env})
	if err != nil {
		return err
	}
	if request.ExtraTrust {
		if err := lendTrust(&program.env, authorities); err != nil {
			return err
		}
	}
	return program.replaceProcess()
}

// lendTrust has a step's programs trust further authorities. The files for that are in the step's
// own /dev, since a change to the stage's list would become part of the image.
func lendTrust(env *environment, authorities string) error {
	const (
		dir      = "/dev/mirage"
		bundle   = dir + "/ca-certificates.crt"
		aptFile  = dir + "/apt.conf"
		wgetFile = dir + "/wgetrc"
	)
	own := findBundles("/", wire.Setup{})[0]
	if named, isSet := env.get(openSSLVariable); isSet && filepath.IsAbs(named) {
		own = named
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for _, name := range trustVariables {
		env.set(name + "=" + bundle)
	}
	// These two use GnuTLS, which reads no such variable.
	env.setDefault("APT_CONFIG", aptFile)
	env.setDefault("SYSTEM_WGETRC", wgetFile)
	return errors.Join(
		os.WriteFile(bundle, []byte(readFileOrEmpty(own)+"\n"+authorities), 0o644),
		os.WriteFile(aptFile, []byte(`Acquire::https::CAInfo "`+bundle+`";`+"\n"), 0o644),
		os.WriteFile(wgetFile, []byte(readFileOrEmpty("/etc/wgetrc")+"\nca_certificate = "+bundle+"\n"), 0o644),
	)
}

// replaceProcess returns only if the program cannot run.
func (p *program) replaceProcess() error {
	groups := make([]int, len(p.account.Groups))
	for i, group := range p.account.Groups {
		groups[i] = int(group)
	}
	// The user may then open /dev/stdout and /dev/stderr, which lead to this pipe.
	if err := syscall.Fchown(syscall.Stdout, int(p.account.UID), int(p.account.GID)); err != nil {
		return err
	}
	if err := os.Chdir(p.dir); err != nil {
		return err
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(p.account.GID)); err != nil {
		return err
	}
	if err := syscall.Setuid(int(p.account.UID)); err != nil {
		return err
	}
	return p.explainStartError(syscall.Exec(p.path, p.argv, p.env))
}
