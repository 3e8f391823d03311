// Package provision puts the agent into a Linux system that Mirage did not
// build, as a service. It does so through cloud-init at the first boot, or from a
// helper VM that mounts the system's disk. Both run the same install script, and
// always inside a guest: the host mounts nothing.
package provision

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

var (
	//go:embed install.sh
	installScript string
	//go:embed prep.sh
	prepScript string
	//go:embed boothook.sh
	bootHookScript string
)

// withInstaller returns a whole shell script that can call install_agent.
func withInstaller(body string) string {
	return "#!/bin/sh\nset -eu\n" + installScript + "\n" + body
}

// ErrNoSystem is the cause when a disk has no system that the agent could be put in.
var ErrNoSystem = errors.New("cannot install the agent on the disk")

// Prepared describes a system that has the agent.
type Prepared struct {
	// System is the distribution's own name for itself.
	System string
	// Manager is what starts the agent: systemd, openrc or inittab.
	Manager string
}

// InstallAgent installs the agent on the third disk of helper, a VM of the default image.
func InstallAgent(ctx context.Context, helper *agentclient.Client, agent io.Reader) (Prepared, error) {
	var stdout, stderr cappedOutput
	command := wire.Exec{
		Argv:    []string{"sh", "-c", withInstaller(prepScript), "prep"},
		Timeout: 10 * time.Minute,
	}
	stdio := agentclient.Stdio{Stdin: agent, Stdout: &stdout, Stderr: &stderr}
	exit, err := helper.Exec(ctx, command, stdio)
	switch {
	case err != nil:
		return Prepared{}, err
	case exit.TimedOut:
		return Prepared{}, errdefs.New(api.CodeTimeout,
			"preparing the disk took more than %s", command.Timeout)
	case exit.Code != 0:
		return Prepared{}, errPrepFailed(oneLine(stderr.String()))
	}
	manager, system, _ := strings.Cut(stdout.String(), "\n")
	return Prepared{System: oneLine(system), Manager: oneLine(manager)}, nil
}

// errPrepFailed explains what the script wrote before it failed.
func errPrepFailed(complaint string) error {
	if strings.Contains(complaint, "No space left") {
		return errdefs.New(api.CodeNoSpace, "%w: its root has no room", ErrNoSystem).
			WithHint("Free 10 MiB in the guest, and try again.")
	}
	return errdefs.New(api.CodeUnsupported, "%w: %s", ErrNoSystem, complaint).
		WithHint("The disk is unchanged. Finish the installation first, without LVM or encryption, " +
			"or install the agent by hand as docs/systems.md shows.")
}

// cappedOutput keeps the start of a guest's output.
type cappedOutput struct{ kept bytes.Buffer }

func (e *cappedOutput) Write(data []byte) (int, error) {
	const limit = 1 << 10
	e.kept.Write(data[:min(len(data), limit-e.kept.Len())])
	return len(data), nil
}

func (e *cappedOutput) String() string { return e.kept.String() }

// oneLine makes text from the disk safe to show.
func oneLine(text string) string {
	isSeparator := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), isSeparator)
	return strings.Join(words, " ")
}
