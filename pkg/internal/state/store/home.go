// Package store keeps Mirage's state directory, the only record of what exists.
// Every change commits with one rename, so a process can be killed at any point.
// docs/architecture.md describes the layout file by file.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// format is the version of the layout and of the records in it.
const format = 1

// Home is an open state directory.
type Home struct {
	Dir    string
	Cache  string
	LogDir string

	// turn is the one that the caller has taken, if any.
	turn *Turn
}

// Locate finds the state directory by the environment, without touching it.
func Locate() (Home, error) {
	dir := os.Getenv("MIRAGE_HOME")
	if dir == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return Home{}, errdefs.New(api.CodeInvalidArgument, "no place for Mirage's state: %w", err).WithHint("Set MIRAGE_HOME or HOME.")
		}
		dir = filepath.Join(user, ".mirage")
	}
	home := Home{
		Dir:    dir,
		Cache:  cmp.Or(os.Getenv("MIRAGE_CACHE"), filepath.Join(dir, "cache")),
		LogDir: cmp.Or(os.Getenv("MIRAGE_LOG_DIR"), filepath.Join(dir, "logs")),
	}
	for _, path := range []*string{&home.Dir, &home.Cache, &home.LogDir} {
		var err error
		if *path, err = filepath.Abs(*path); err != nil {
			return Home{}, err
		}
	}
	return home, nil
}

type homeRecord struct {
	Format int `json:"format"`
}

// Open locates the state directory, and makes it on first use.
func Open() (Home, error) {
	home, err := Locate()
	if err != nil {
		return Home{}, err
	}
	if err := home.checkOwner(); err != nil {
		return Home{}, err
	}
	_, err = hostfs.ReadJSON[homeRecord](home.path("home.json"), format)
	if errors.Is(err, fs.ErrNotExist) {
		err = home.initialize()
	}
	return home, err
}

func (h Home) checkOwner() error {
	// The folder may be a user's own while sudo made what is in it.
	for _, path := range []string{h.path("home.json"), h.Dir} {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if owner := ownerOf(info); owner != os.Geteuid() {
			return errdefs.New(api.CodeDenied, "%s belongs to user %d, and you are user %d", path, owner, os.Geteuid()).
				WithHint("If sudo left it so, run `sudo chown -R %d %q`. Otherwise set MIRAGE_HOME to a folder of your own.", os.Geteuid(), h.Dir)
		}
		return nil
	}
	return nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func (h Home) initialize() error {
	for _, dir := range []string{"vms", "scratch", "names", "expiry", "images", "templates", "boot", "trash", "tmp", "locks", "jobs"} {
		if err := os.MkdirAll(h.path(dir), 0o700); err != nil {
			return fmt.Errorf("make the state directory: %w", err)
		}
	}
	stage, err := h.Stage() // proves that locks work
	if err != nil {
		return err
	}
	defer stage.Discard()
	if err := os.WriteFile(stage.Path("file"), nil, 0o600); err != nil {
		return err
	}
	if err := errors.Join(os.Link(stage.Path("file"), stage.Path("hard")), os.Symlink("file", stage.Path("soft"))); err != nil {
		return errdefs.New(api.CodeUnsupported, "the file system of %s has no links: %w", h.Dir, err).
			WithHint("Set MIRAGE_HOME to a folder on a local disk that is not FAT or exFAT.")
	}
	return hostfs.WriteJSON(h.path("home.json"), homeRecord{format})
}

// Private lists the folders of Mirage's own, which no guest may see or change.
func (h Home) Private() []string {
	h = h.Absolute()
	folders := []string{h.Dir, h.Cache, h.LogDir}
	if sockets, err := h.SocketDir(); err == nil {
		folders = append(folders, sockets)
	}
	return folders
}

// entries lists the names in a folder. A folder that cannot be read is empty.
func entries(dir string) []string {
	list, _ := os.ReadDir(dir)
	names := make([]string, 0, len(list))
	for _, entry := range list {
		if entry.Name()[0] != '.' {
			names = append(names, entry.Name())
		}
	}
	return names
}
