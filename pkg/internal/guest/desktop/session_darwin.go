package desktop

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	launchctl = "/bin/launchctl"
	// firstUser is the lowest id of a person. Setup Assistant runs below it.
	firstUser = 501

	// The roles in which this program starts itself inside the user's session.
	becomeFlag = "--become"
	postFlag   = "--post"
)

// User returns the id of the user at the screen.
func User() (uid uint32, loggedIn bool) {
	var console syscall.Stat_t
	err := syscall.Stat("/dev/console", &console)
	return console.Uid, err == nil && console.Uid >= firstUser
}

func inSession(uid uint32, argv ...string) []string {
	return append([]string{launchctl, "asuser", fmt.Sprint(uid)}, argv...)
}

// Enter returns the command with which root runs a program as the logged-in user,
// with their windows and keychain.
func Enter(user *syscall.Credential, path string, argv []string) []string {
	ids := fmt.Sprint(user.Uid, ",", user.Gid)
	for _, group := range user.Groups {
		ids += fmt.Sprint(",", group)
	}
	return append(inSession(user.Uid, wire.MacAgentPath, becomeFlag, ids, path), argv...)
}

// Run carries out the role that the program's arguments name, and returns the exit code.
func Run(args []string) int {
	code, err := run(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "mirage-guest:", err)
	}
	return code
}

func run(args []string) (code int, err error) {
	uid, loggedIn := User()
	role := args[0]
	switch {
	case role == becomeFlag && len(args) > 3:
		return wire.ExitNotExecutable, become(args[1], args[2], args[3:])
	case role != wire.CaptureFlag && role != wire.InputFlag && role != postFlag:
		return 2, errors.New("this is Mirage's agent: " +
			"run it inside a VM, as root, with no arguments")
	case !loggedIn:
		return wire.ExitNoDesktop, errors.New("nobody is logged in")
	case role == wire.CaptureFlag:
		return capture(uid)
	case role == wire.InputFlag:
		return 1, syscall.Exec(launchctl, inSession(uid, wire.MacAgentPath, postFlag), os.Environ())
	default:
		return postEvents()
	}
}

// become changes to the user "UID,GID,GROUP…" and runs a program, since launchctl changes the
// session but not the user. It returns only if it fails.
func become(idList, path string, argv []string) error {
	var ids []int
	for text := range strings.SplitSeq(idList, ",") {
		id, err := strconv.Atoi(text)
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	if len(ids) < 2 {
		return errors.New("a user and a group are needed")
	}
	uid, gid, groups := ids[0], ids[1], ids[2:]
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(gid); err != nil {
		return err
	}
	if err := syscall.Setuid(uid); err != nil {
		return err
	}
	err := syscall.Exec(path, argv, os.Environ())
	return fmt.Errorf("%s: %w", path, err)
}

func capture(uid uint32) (code int, err error) {
	dir, err := os.MkdirTemp("", "mirage-capture-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "screen.png")
	argv := inSession(uid, "/usr/sbin/screencapture", "-x", "-m", "-t", "png", path)
	// Without the permission to record the screen, it says that it cannot create an image.
	if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return wire.ExitNotPermitted, fmt.Errorf("screencapture: %w: %s", err, output)
	}
	picture, err := os.Open(path)
	if err != nil {
		return 1, err
	}
	defer picture.Close()
	if _, err := io.Copy(os.Stdout, picture); err != nil {
		return 1, err
	}
	return 0, nil
}
