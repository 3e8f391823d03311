package agent

import (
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
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, process := range processes {
		pid := int(process.Proc.P_pid)
		leader, err := unix.Getsid(pid)
		if err == nil && pid > 1 && leader == int(s.processGroup) {
			processGroup(process.Eproc.Pgid).Kill()
		}
	}
	s.processGroup.Kill()
}
