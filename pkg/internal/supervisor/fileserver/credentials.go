package fileserver

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/filetree/guestmark"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var errCredential = fmt.Errorf("a credential: %w", errHidden)

// credentials decides which of the host's credential files the guest cannot see.
// The guest can still make files of such names, as a clone or a test suite does,
// and sees each until the host changes it.
type credentials struct {
	finder *credential.Finder
	mount  vm.Mount
	// own has each credential file that the guest made, in the version that it last wrote.
	own map[inode]guestmark.Version
}

func factsOf(stat *unix.Stat_t) credential.FileFacts {
	version := guestmark.Version{Size: stat.Size, Modified: time.Unix(stat.Mtim.Unix())}
	return credential.FileFacts{Version: version, Mode: permissionsOf(stat)}
}

func newCredentials(mount vm.Mount, ledger credential.Ledger) (*credentials, error) {
	finder, err := credential.NewFinder(mount.Credentials, ledger)
	return &credentials{finder: finder, mount: mount, own: map[inode]guestmark.Version{}}, err
}

func (c *credentials) enabled() bool { return len(c.mount.Credentials) > 0 }

func (c *credentials) hostPath(path string) string { return filepath.Join(c.mount.Host, path) }

// hides reports whether the file at path is kept from the guest.
func (c *credentials) hides(path string, stat *unix.Stat_t) bool {
	if !c.enabled() || !isRegular(stat) || c.isOwn(stat) {
		return false
	}
	return c.isGuarded(c.hostPath(path), stat)
}

// isGuarded reports whether a file is a credential that no person has shown to this guest.
func (c *credentials) isGuarded(hostPath string, stat *unix.Stat_t) bool {
	return !slices.Contains(c.mount.ShownCredentials, hostPath) &&
		c.finder.Check(hostPath, factsOf(stat)) != credential.None
}

func (c *credentials) isOwn(stat *unix.Stat_t) bool {
	left, ok := c.own[inodeOf(stat)]
	return ok && left == factsOf(stat).Version
}

// noteChange records a file that the guest could see, and has just changed.
func (c *credentials) noteChange(path string, stat *unix.Stat_t) {
	const maxOwn = 1 << 16
	if !c.enabled() || !isRegular(stat) {
		return
	}
	_, known := c.own[inodeOf(stat)]
	if known || len(c.own) < maxOwn && c.finder.MayBeCredential(c.hostPath(path), factsOf(stat)) {
		c.own[inodeOf(stat)] = factsOf(stat).Version
	}
}

// mark lets later VMs see a file that the guest has finished changing.
func (c *credentials) mark(path string, stat *unix.Stat_t) {
	path = c.hostPath(path)
	// A file that a person showed to this guest gets no mark: it still holds their token.
	if c.isOwn(stat) && c.isGuarded(path, stat) {
		guestmark.SetWritten(path, factsOf(stat).Version)
	}
}

// takenOver reports whether the host has written to a credential file that was the
// guest's, as a person does who fills in a .env that an agent has prepared.
func (c *credentials) takenOver(path string, stat *unix.Stat_t) bool {
	_, known := c.own[inodeOf(stat)]
	return known && c.hides(path, stat)
}

// allowLink refuses a link under a credential's name. What a person later saved there
// would land in a file that the guest can read. That does not hold if the symbolic
// link's target is a credential too, or an example of one.
func (c *credentials) allowLink(path, target string) error {
	if !c.enabled() || !c.finder.Named(c.hostPath(path)) {
		return nil
	}
	leadsTo := filepath.Join(filepath.Dir(c.hostPath(path)), target)
	if target != "" && (c.finder.Named(leadsTo) || c.finder.Excepted("/"+filepath.Base(target))) {
		return nil
	}
	return &credentialRefusal{path: path, reason: "a link under the name of a credential file"}
}

// allowMove refuses to move a folder that holds a hidden credential, which might
// not count as one in its new place.
func (c *credentials) allowMove(from place, newPath string) error {
	if !c.enabled() {
		return nil
	}
	return from.walk(func(at place, stat *unix.Stat_t) error {
		if c.hides(at.path, stat) {
			return &credentialRefusal{
				path:   from.path,
				reason: "a folder that holds one of the host's credential files",
			}
		}
		if isSymlink(stat) && at.path == from.path {
			target, _ := os.Readlink(c.hostPath(at.path)) // without one it is refused
			return c.allowLink(newPath, target)
		}
		return nil
	})
}

// noteMove keeps visible what the guest has moved.
func (c *credentials) noteMove(to place) {
	if !c.enabled() {
		return
	}
	// An error is harmless: what the walk misses stays hidden.
	_ = to.walk(func(at place, stat *unix.Stat_t) error {
		c.noteChange(at.path, stat)
		c.mark(at.path, stat)
		return nil
	})
}
