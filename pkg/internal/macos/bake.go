package macos

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Sudo says how InstallAgentOnDisk may become root.
type Sudo struct {
	// Prompt lets sudo ask for a password at the terminal.
	Prompt bool
	// ManualCommand is the command that a person can run when it may not.
	ManualCommand string
}

// file is one file of a guest.
type file struct {
	path    string
	mode    fs.FileMode
	content []byte
}

// agentFiles returns the agent at hostPath and what makes launchd run it.
func agentFiles(hostPath string) ([]file, error) {
	program, err := os.ReadFile(hostPath)
	if err != nil {
		return nil, err
	}
	daemon, err := launchDaemon()
	if err != nil {
		return nil, err
	}
	return []file{
		{path: agentPath, mode: 0o755, content: program},
		{path: daemonPath, mode: 0o644, content: daemon},
	}, nil
}

// InstallAgentOnDisk edits the raw disk of a stopped guest, so that its next boot skips
// Setup Assistant and runs the agent. launchd ignores what root does not own,
// so this runs one command through sudo: a chown of the new files.
func InstallAgentOnDisk(ctx context.Context, disk, agent string, sudo Sudo) error {
	files, err := agentFiles(agent)
	if err != nil {
		return err
	}
	files = append(files,
		file{path: "/private/var/db/.AppleSetupDone", mode: 0o644},
		file{path: "/Library/User Template/.skipbuddy", mode: 0o644})
	owned := []string{path.Dir(agentPath)}
	for _, f := range files {
		owned = append(owned, f.path)
	}
	return withDataVolume(ctx, disk, func(volume dataVolume) error {
		err := volume.edit(ctx, func(root *os.Root) error { return writeFiles(root, files) })
		if err != nil {
			return err
		}
		return volume.mount(ctx, withOwners, func(dir string) error {
			return sudo.giveToRoot(ctx, dir, owned)
		})
	})
}

func writeFiles(root *os.Root, files []file) error {
	for _, f := range files {
		name := strings.TrimPrefix(f.path, "/")
		if err := refuseLinks(root, name); err != nil {
			return err
		}
		if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
			return err
		}
		if err := root.WriteFile(name, f.content, f.mode); err != nil {
			return err
		}
		if err := root.Chmod(name, f.mode); err != nil {
			return err
		}
	}
	// Whatever the umask, users must reach the agent: it runs their commands.
	return root.Chmod(strings.TrimPrefix(path.Dir(agentPath), "/"), 0o755)
}

// refuseLinks makes sure that name is, or would be, a plain file in plain
// folders. The chown that follows is not confined to the volume.
func refuseLinks(root *os.Root, name string) error {
	for part := name; part != "."; part = path.Dir(part) {
		info, err := root.Lstat(part)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		wantType := fs.ModeDir
		if part == name {
			wantType = 0 // a regular file
		}
		if err != nil || info.Mode().Type() != wantType {
			return errdefs.New(api.CodeCorrupt,
				"in the guest, a link or a special file is in the way of /%s", name).
				WithHint("Remove it in the guest, or install macOS again.")
		}
	}
	return nil
}

// giveToRoot makes root the owner of files on the volume that is mounted at dir.
func (s Sudo) giveToRoot(ctx context.Context, dir string, guestPaths []string) error {
	var paths []string
	for _, guestPath := range guestPaths {
		paths = append(paths, filepath.Join(dir, guestPath))
	}
	sudo := []string{"sudo", "-n"}
	if s.Prompt {
		const prompt = "\nThe guest's agent must belong to root. Password of %u on this Mac: "
		sudo = []string{"sudo", "-p", prompt}
	}
	chown := slices.Concat(sudo, []string{"/usr/sbin/chown", "-h", "0:0"}, paths)
	if _, err := runTool(ctx, chown...); err != nil {
		if ctx.Err() != nil {
			return err
		}
		return errdefs.New(api.CodeDenied, "the agent's files must belong to root, "+
			"which takes `sudo chown -h 0:0` on the guest's disk: %w", err).
			WithHint("Have an administrator of this Mac run `%s` in a terminal, "+
				"where sudo can ask for a password.", s.ManualCommand)
	}
	// On a volume that ignores owners, chown succeeds and changes nothing.
	find := slices.Concat([]string{"find"}, paths, []string{"-prune", "!", "-user", "root"})
	notRoots, err := runTool(ctx, find...)
	if err != nil {
		return err
	}
	if len(notRoots) > 0 {
		return errdefs.New(api.CodeInternal,
			"macOS mounted the guest's disk without owners, so root does not own the agent")
	}
	return nil
}
