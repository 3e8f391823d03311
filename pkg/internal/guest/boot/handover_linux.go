package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/guest/timerslack"
)

const (
	systemdUnits = "/run/systemd/system"
	agentCopy    = runDir + "/" + agentName
	unitName     = agentName + ".service"
)

// unit starts the agent early, and keeps it in a rescue shell. Its commands have
// cgroups of their own, so they outlive a restart of the service.
const unit = `[Unit]
Description=Mirage guest agent
DefaultDependencies=no
IgnoreOnIsolate=yes
StartLimitIntervalSec=0
After=sysinit.target
Before=shutdown.target
Conflicts=shutdown.target

[Service]
ExecStart=` + agentCopy + ` ` + ManagedFlag + `
Restart=always
LimitNOFILE=65536:1048576
TasksMax=infinity
`

// handOver makes program PID 1, with the agent as a service that leaves no
// trace on the disk. It returns only if that fails.
func handOver(program string) error {
	target, err := filepath.EvalSymlinks(program)
	if err != nil {
		return fmt.Errorf("the image has no init at %s: %w", program, err)
	}
	if err := copySelf(); err != nil {
		return err
	}
	if filepath.Base(target) != "systemd" {
		startAgent(KeepFlag)
	} else if err := errors.Join(installUnit(), maskUnits(filepath.Dir(target))); err != nil {
		return err
	}
	defer timerslack.Tighten()()
	return fmt.Errorf("starting %s: %w", program, syscall.Exec(program, []string{program}, []string{"TERM=linux"}))
}

// copySelf keeps this program within reach once it is no longer PID 1.
func copySelf() error {
	const modprobe = runDir + "/" + ModprobeName
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	_ = os.Remove(modprobe) // A guest without a modules disk has none.
	return errors.Join(os.WriteFile(agentCopy, program, 0o755), os.Symlink(agentCopy, modprobe))
}

func installUnit() error {
	const wants = systemdUnits + "/sysinit.target.wants/"
	return errors.Join(
		os.MkdirAll(wants, 0o755),
		os.WriteFile(systemdUnits+"/"+unitName, []byte(unit), 0o644),
		os.Symlink("../"+unitName, wants+unitName),
	)
}

// maskUnits turns off what would fail in an image that was made for containers.
// programs is the folder that systemd is in.
func maskUnits(programs string) error {
	// It needs kmod, and the nodes are made already.
	err := os.Symlink(os.DevNull, systemdUnits+"/kmod-static-nodes.service")
	if _, missing := os.Stat(programs + "/systemd-udevd"); missing != nil {
		// Without udev the boot would wait 90 seconds for the console's device.
		err = errors.Join(err, os.Symlink(os.DevNull, systemdUnits+"/serial-getty@.service"))
	}
	return err
}
