package agent

import (
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/desktop"
)

// Spawn starts a program of the logged-in user inside their session.
func (*MacOS) Spawn(path string, argv []string, attr *syscall.ProcAttr) (Tree, error) {
	credential := attr.Sys.Credential
	uid, loggedIn := desktop.User()
	if loggedIn && credential != nil && credential.Uid == uid {
		// Only root can enter the session, so the new command line changes the user itself.
		argv = desktop.Enter(credential, path, argv)
		path = argv[0]
		attr.Sys.Credential = nil
	}
	pid, err := syscall.ForkExec(path, argv, attr)
	return session{processGroup(pid)}, err
}

// session is a Tree that also finds the process groups of a shell's jobs.
type session struct{ processGroup }

func (s session) Kill() {
	for _, group := range s.Processes() {
		_ = syscall.Kill(group, syscall.SIGKILL) // It may have just ended.
	}
	s.processGroup.Kill()
}

// Processes returns the process groups of the session.
func (s session) Processes() []int {
	var groups []int
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, process := range processes {
		pid := int(process.Proc.P_pid)
		group := -int(process.Eproc.Pgid)
		leader, err := unix.Getsid(pid)
		if err == nil && pid > 1 && leader == int(s.processGroup) && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// ServiceDir implements treeFinder. It is named after the boot, since /var/run is on the disk.
func (*MacOS) ServiceDir() string {
	boot, _ := unix.Sysctl("kern.bootsessionuuid")
	return "/private/var/run/mirage-services." + boot
}

// FindTree implements treeFinder.
func (*MacOS) FindTree(handle string) Tree {
	group, isValid := parseGroup(handle)
	if !isValid {
		return nil
	}
	return session{group}
}
