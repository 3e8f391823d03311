package gitfolder

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// incomingFolder, in a Git folder, holds what the host sends until all of it is there.
const incomingFolder = "mirage-incoming"

type installer struct {
	user       files.User
	request    wire.GitInstall
	repository gitrepo.Repository
}

// Install puts the files of the stream r in place.
func Install(user files.User, request wire.GitInstall, r io.Reader) (wire.GitInstalled, error) {
	in := installer{user: user, request: request}
	if err := in.open(); err != nil {
		return wire.GitInstalled{}, err
	}
	if err := os.RemoveAll(in.incoming("")); err != nil {
		return wire.GitInstalled{}, err
	}
	defer os.RemoveAll(in.incoming(""))
	if _, err := user.Unpack(wire.Unpack{Path: in.incoming("")}, r); err != nil {
		return wire.GitInstalled{}, err
	}
	if request.Replace {
		return wire.GitInstalled{}, in.replace()
	}
	if err := in.add(); err != nil || request.Follow == nil {
		return wire.GitInstalled{}, err
	}
	err := in.follow()
	if errors.Is(err, gitrepo.ErrLocked) || errors.Is(err, gitrepo.ErrMoved) {
		return wire.GitInstalled{}, nil
	}
	return wire.GitInstalled{Followed: true}, err
}

func (in *installer) open() (err error) {
	if !in.request.Replace {
		in.repository, err = gitrepo.Open(in.request.WorkTree)
		return err
	}
	dir := filepath.Join(in.request.WorkTree, ".git")
	in.repository = gitrepo.Repository{WorkTree: in.request.WorkTree, GitDir: dir, CommonDir: dir}
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		if err := os.Remove(dir); err != nil {
			return err
		}
	}
	// A mount there could be the host's own repository, and Delete refuses one.
	if exists(dir) {
		check := wire.DeleteFile{Path: dir, Recursive: true, DryRun: true}
		if _, err := in.user.Delete(context.Background(), check); err != nil {
			return err
		}
	}
	return in.user.Owner.MkdirAll(dir)
}

func (in *installer) incoming(name string) string {
	return filepath.Join(in.repository.GitDir, incomingFolder, name)
}

// replace makes the incoming folder, and what is kept, the whole Git folder.
func (in *installer) replace() error {
	dir := in.repository.GitDir
	var kept []string
	for _, pack := range in.request.KeepPacks {
		for _, extension := range []string{".pack", ".idx", ".keep", ".promisor"} {
			kept = append(kept, filepath.Join(gitrepo.PackFolder, pack+extension))
		}
	}
	for _, name := range kept {
		if err := moveIfPresent(filepath.Join(dir, name), in.incoming(name)); err != nil {
			return err
		}
	}
	// A split index would lose its shared part, so the index is written anew.
	source := in.repository
	if !in.request.KeepIndex {
		source.GitDir, source.CommonDir = in.incoming(""), in.incoming("")
	}
	entries, err := source.IndexEntries()
	if err != nil {
		return err
	}

	old, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range old {
		if entry.Name() == incomingFolder {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	if err := moveAll(in.incoming(""), dir); err != nil {
		return err
	}
	lock, err := gitrepo.TakeLock(dir, "index")
	if err != nil {
		return err
	}
	defer lock.Release()
	if !in.request.KeepIndex {
		in.stamp(entries)
	}
	if err := in.commitIndex(lock, entries); err != nil {
		return err
	}
	return in.makeFolders()
}

// stamp spares Git from reading each file once. An entry from the host has the time and the
// size of a file that is unchanged there. If the copy has those too, it is unchanged as well.
func (in *installer) stamp(entries []gitrepo.IndexEntry) {
	for i, entry := range entries {
		if entry.Stat == (gitrepo.Stat{}) {
			continue
		}
		entries[i].Stat = gitrepo.Stat{}
		here := gitrepo.StatOf(in.repository.WorkTree + "/" + entry.Path)
		if here.Size == entry.Stat.Size && here.Modified == entry.Stat.Modified {
			entries[i].Stat = here
		}
	}
}

func (in *installer) commitIndex(lock *gitrepo.Lock, entries []gitrepo.IndexEntry) error {
	if err := gitrepo.WriteIndex(lock, in.repository.ObjectFormat(), entries); err != nil {
		return err
	}
	if err := lock.Commit(nil); err != nil {
		return err
	}
	return in.own(in.repository.GitDir, "index")
}

func (in *installer) makeFolders() error {
	for _, folder := range in.request.Folders {
		path := filepath.Join(in.repository.WorkTree, folder)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := in.user.Owner.MkdirAll(path); err != nil {
			return err
		}
	}
	return nil
}

// own gives the user a file that the agent has made below dir, and the folders on the way.
func (in *installer) own(dir, name string) error {
	owner := in.user.Owner
	if owner == nil {
		return nil
	}
	for ; name != "."; name = filepath.Dir(name) {
		if err := os.Lchown(filepath.Join(dir, name), owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return os.Lchown(dir, owner.UID, owner.GID)
}

func moveIfPresent(from, to string) error {
	if !exists(from) {
		return nil
	}
	return os.Rename(from, to)
}

// moveAll moves the entries of one folder into another.
func moveAll(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
