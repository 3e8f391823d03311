package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func defaultPath() string {
	const unix = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	if runtime.GOOS == "darwin" {
		return "/opt/homebrew/bin:" + unix
	}
	return unix
}

// defaults are the image's settings for commands, from the last Setup.
type defaults struct {
	user, dir string
	env       []string
}

// account resolves a user, and for the empty string the image's own, who also
// owns the files that the host writes.
func (s *Server) account(user string) (Account, error) {
	if user != "" {
		return s.machine.Account(user)
	}
	account, err := s.machine.Account(s.defaults.Load().user)
	if errdefs.Is(err, api.CodeNotFound) {
		return account, errdefs.From(err).WithHint("That is the VM's default user. " +
			"Change it with `mirage set NAME -u USER` (vm_configure with user).")
	}
	return account, err
}

// absolute resolves a path against the image's working directory.
func (s *Server) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join("/", s.defaults.Load().dir, path)
}

// program is a command with every default filled in.
type program struct {
	path    string
	argv    []string
	env     environment
	dir     string
	account Account
	// userShell says that no command was named.
	userShell bool
}

// cannotRunError says why a program cannot run. Like a shell, the agent reports that as the
// command's exit code, and not as a failure of the call.
type cannotRunError struct {
	code   int
	reason string
}

func (e *cannotRunError) Error() string { return e.reason }

func notFound(reason string) error {
	return &cannotRunError{code: wire.ExitNotFound, reason: reason}
}

func notExecutable(reason string) error {
	return &cannotRunError{code: wire.ExitNotExecutable, reason: reason}
}

// resolve applies Docker's rules for the user, directory and environment.
func (s *Server) resolve(exec wire.Exec) (p program, err error) {
	if err := checkExec(exec); err != nil {
		return p, err
	}
	p.account, err = s.account(exec.User)
	if err != nil {
		return p, err
	}
	p.dir, err = s.workingDir(exec.Dir)
	if err != nil {
		return p, err
	}
	p.env.set(s.defaults.Load().env...)
	p.env.set(exec.Env...)
	_, ownPath := p.env.get("PATH")
	p.env.setDefault("PATH", defaultPath())
	p.env.setDefault("HOME", p.account.Home)
	if name, err := os.Hostname(); err == nil {
		p.env.setDefault("HOSTNAME", name)
	}
	if exec.Terminal != nil {
		p.env.setDefault("TERM", "xterm")
	}
	switch {
	case len(exec.Argv) > 0:
		p.argv = exec.Argv
		p.path, err = p.lookPath(exec.Argv[0])
		if err != nil && exec.ShFallback && exec.Argv[0] == "/bin/bash" {
			p.path, err = p.findShell("/bin/sh")
			p.argv = slices.Concat([]string{p.path}, exec.Argv[1:])
		}
	case exec.Command != "":
		p.path, err = p.findShell("/bin/sh", "sh", "bash")
		p.argv = []string{p.path, "-c", "--", exec.Command}
	default:
		p.userShell = true
		err = p.useUserShell(!ownPath)
	}
	return p, err
}

func checkExec(exec wire.Exec) error {
	if len(exec.Argv) > 0 && exec.Command != "" {
		return errdefs.New(api.CodeInvalidArgument,
			"a command is either an argv or a shell line, not both")
	}
	for _, word := range slices.Concat(exec.Argv, exec.Env, []string{exec.Command, exec.Dir}) {
		if strings.Contains(word, "\x00") {
			return errdefs.New(api.CodeInvalidArgument,
				"a command, its directory and its environment cannot hold a NUL byte").
				WithHint("Pass such data on stdin.")
		}
	}
	for _, variable := range exec.Env {
		if strings.Index(variable, "=") < 1 {
			return errdefs.New(api.CodeInvalidArgument,
				"the variable %q is not KEY=VALUE", variable)
		}
	}
	return nil
}

// workingDir resolves and checks a command's directory. It makes a missing one only if that
// is the image's own.
func (s *Server) workingDir(requested string) (string, error) {
	dir := s.absolute(requested)
	info, err := os.Stat(dir)
	missing := errors.Is(err, fs.ErrNotExist)
	isFile := err == nil && !info.IsDir() || errors.Is(err, syscall.ENOTDIR)
	isDefault := dir == s.absolute("")
	switch {
	case isFile && isDefault:
		return "", errdefs.New(api.CodeInvalidArgument, "the VM's working directory %q is not a directory", dir).
			WithHint("Change it with `mirage set NAME -w DIR` (vm_configure with cwd).")
	case missing && isDefault:
		return dir, s.makeWorkingDir(dir)
	case missing:
		return "", errdefs.New(api.CodeNotFound,
			"the working directory %q does not exist in the guest", dir).
			WithHint("Make it first, or name another with -w (cwd).")
	case isFile:
		return "", errdefs.New(api.CodeInvalidArgument,
			"the working directory %q is not a directory", dir)
	}
	return dir, err
}

func (s *Server) makeWorkingDir(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("making the image's working directory: %w", err)
	}
	if owner, err := s.account(""); err == nil && os.Geteuid() == 0 {
		return os.Chown(dir, int(owner.UID), int(owner.GID))
	}
	return nil
}

// useUserShell picks the user's shell, or the best there is. Profiles reset
// PATH, so an image that sets its own does not get a login shell.
func (p *program) useUserShell(login bool) (err error) {
	shells := []string{"bash", "/bin/sh", "sh"}
	own := p.account.Shell
	refusesLogins := filepath.Base(own) == "nologin" || filepath.Base(own) == "false"
	if own != "" && !refusesLogins {
		shells = slices.Insert(shells, 0, own)
	}
	p.path, err = p.findShell(shells...)
	if err != nil {
		return err
	}
	p.argv = []string{filepath.Base(p.path)}
	if login {
		p.argv[0] = "-" + p.argv[0] // This is how a shell is told that it is a login shell.
	}
	p.env.setDefault("SHELL", p.path)
	if p.account.Name != "" {
		p.env.setDefault("USER", p.account.Name)
		p.env.setDefault("LOGNAME", p.account.Name)
	}
	return nil
}

func (p *program) findShell(candidates ...string) (string, error) {
	for _, shell := range candidates {
		if path, err := p.lookPath(shell); err == nil {
			return path, nil
		}
	}
	return "", notFound("the guest has no shell (/bin/sh is missing); " +
		"give the program and its arguments as separate words")
}

// lookPath finds a program as a shell would, on the command's own PATH.
func (p *program) lookPath(name string) (string, error) {
	searchPath, _ := p.env.get("PATH")
	if strings.Contains(name, "/") {
		searchPath = ""
	}
	// problem is what is wrong with the last file of that name.
	var problem string
	for dir := range strings.SplitSeq(searchPath, ":") {
		path := name
		if dir != "" {
			path = dir + "/" + name
		}
		if !filepath.IsAbs(path) {
			path = p.dir + "/" + path
		}
		info, err := os.Stat(path)
		switch {
		case err != nil, info.IsDir() && searchPath != "":
			continue
		case info.IsDir():
			problem = "is a directory"
		case info.Mode()&0o111 == 0:
			problem = "is not executable"
		default:
			return path, nil
		}
	}
	if problem != "" {
		return "", notExecutable(name + ": " + problem)
	}
	return "", notFound(name + ": command not found")
}

// explainStartError turns the error of starting the program into what a shell would say.
func (p *program) explainStartError(err error) error {
	fault := ""
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOEXEC) {
		fault = findFault(p.path, p.dir)
	}
	switch {
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.ENOMEM):
		return errdefs.New(api.CodeLimitExceeded,
			"the guest has no room for another process: %w", err).
			WithHint("End some of its processes, " +
				"or restart it with `mirage restart NAME` (vm_restart).")
	case errors.Is(err, syscall.ENOENT):
		return notFound(p.path + ": " + cmp.Or(fault, "its interpreter or dynamic loader is missing"))
	case errors.Is(err, syscall.ENOEXEC):
		return notExecutable(p.path + ": " +
			cmp.Or(fault, "not a program for this guest, and it has no #! line"))
	case errors.Is(err, syscall.EACCES):
		return notExecutable(p.path + ": the user may not run it, or may not enter " + p.dir)
	}
	return notExecutable(p.path + ": " + err.Error())
}
