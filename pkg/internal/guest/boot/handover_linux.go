package boot

import (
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
LimitNPROC=infinity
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
	if filepath.Base(target) == "systemd" {
		if err := installUnit(); err != nil {
			return err
		}
		if err := maskUnits(filepath.Dir(target)); err != nil {
			return err
		}
	} else {
		startAgent(KeepFlag)
	}
	restoreTimers := timerslack.Tighten()
	defer restoreTimers()
	err = syscall.Exec(program, []string{program}, []string{"TERM=linux"})
	return fmt.Errorf("starting %s: %w", program, err)
}

// copySelf copies this program to /run, and points the kernel's modprobe to the copy. Once
// another program is PID 1, /proc/1/exe no longer leads to it.
func copySelf() error {
	const modprobe = runDir + "/" + ModprobeName
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	_ = os.Remove(modprobe) // A guest without a modules disk has none.
	if err := os.WriteFile(agentCopy, program, 0o755); err != nil {
		return err
	}
	return os.Symlink(agentCopy, modprobe)
}

func installUnit() error {
	const wants = systemdUnits + "/sysinit.target.wants/"
	if err := os.MkdirAll(wants, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(systemdUnits+"/"+unitName, []byte(unit), 0o644); err != nil {
		return err
	}
	return os.Symlink("../"+unitName, wants+unitName)
}

// maskUnits turns off the units that would fail in an image that was made for containers.
func maskUnits(systemdDir string) error {
	// This unit needs kmod, and the nodes are made already.
	if err := os.Symlink(os.DevNull, systemdUnits+"/kmod-static-nodes.service"); err != nil {
		return err
	}
	if _, err := os.Stat(systemdDir + "/systemd-udevd"); err == nil {
		return nil
	}
	// Without udev the boot would wait 90 seconds for the console's device.
	return os.Symlink(os.DevNull, systemdUnits+"/serial-getty@.service")
}
