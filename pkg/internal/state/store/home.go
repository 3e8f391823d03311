package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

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
	// maker is the caller, if that is known.
	maker Maker
}

// Locate finds the state directory by the environment, without touching it.
func Locate() (Home, error) {
	dir := os.Getenv("MIRAGE_HOME")
	if dir == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return Home{}, errdefs.New(api.CodeInvalidArgument, "no place for Mirage's state: %w", err).
				WithHint("Set MIRAGE_HOME or HOME.")
		}
		dir = filepath.Join(user, ".mirage")
	}
	home := Home{
		Dir:    dir,
		Cache:  cmp.Or(os.Getenv("MIRAGE_CACHE"), filepath.Join(dir, cacheDir)),
		LogDir: cmp.Or(os.Getenv("MIRAGE_LOG_DIR"), filepath.Join(dir, logsDir)),
	}
	for _, path := range []*string{&home.Dir, &home.Cache, &home.LogDir} {
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return Home{}, err
		}
		*path = absolute
	}
	return home, nil
}

// homeRecord is the content of homeFile.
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
	_, err = hostfs.ReadJSON[homeRecord](home.path(homeFile), format)
	if errors.Is(err, fs.ErrNotExist) {
		return home, home.initialize()
	}
	return home, err
}

// checkOwner refuses a home of another user.
func (h Home) checkOwner() error {
	// The record is asked first, since the folder may be a user's own while sudo made its content.
	path := h.path(homeFile)
	if !pathExists(path) {
		path = h.Dir
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // The home is not made yet.
	}
	owner, user := ownerOf(info), os.Geteuid()
	if owner == user {
		return nil
	}
	return errdefs.New(api.CodeDenied, "%s belongs to user %d, and you are user %d", path, owner, user).
		WithHint("%s", h.hintForOwner(owner, user))
}

// hintForOwner offers a chown only where it takes the home from no other user.
func (h Home) hintForOwner(owner, user int) string {
	const root = 0
	switch {
	case user == root:
		return "Run it without sudo. For VMs of root's own, set MIRAGE_HOME to another folder."
	case owner == root:
		return fmt.Sprintf("If sudo left it so, run `sudo chown -R %d %q`. "+
			"Otherwise set MIRAGE_HOME to a folder of your own.", user, h.Dir)
	default:
		return "Run it as that user, or set MIRAGE_HOME to a folder of your own."
	}
}

func (h Home) initialize() error {
	for _, dir := range initialDirs {
		if err := os.MkdirAll(h.path(dir), 0o700); err != nil {
			return fmt.Errorf("make the state directory: %w", err)
		}
	}
	if err := h.checkFileSystem(); err != nil {
		return err
	}
	return hostfs.WriteJSON(h.path(homeFile), homeRecord{Format: format})
}

// checkFileSystem tries out locks, hard links and symbolic links.
func (h Home) checkFileSystem() error {
	stage, err := h.Stage() // this takes a lock
	if err != nil {
		return err
	}
	defer stage.Discard()
	if err := os.WriteFile(stage.Path("file"), nil, 0o600); err != nil {
		return err
	}
	hardErr := os.Link(stage.Path("file"), stage.Path("hard"))
	softErr := os.Symlink("file", stage.Path("soft"))
	if err := errors.Join(hardErr, softErr); err != nil {
		return errdefs.New(api.CodeUnsupported, "the file system of %s has no links: %w", h.Dir, err).
			WithHint("Set MIRAGE_HOME to a folder on a local disk that is not FAT or exFAT.")
	}
	return nil
}

// PrivateDirs lists the folders of Mirage's own, which no guest may see or change.
func (h Home) PrivateDirs() []string {
	h = h.Absolute()
	folders := []string{h.Dir, h.Cache, h.LogDir}
	if sockets, err := h.SocketDir(); err == nil {
		folders = append(folders, sockets)
	}
	return folders
}
