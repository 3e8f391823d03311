// Package gitfolder is the agent's side of the git calls. It runs no program, so the calls
// work in an image without git.
package gitfolder

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// State describes a repository.
func State(query wire.GitQuery) wire.GitState {
	if _, err := os.Lstat(filepath.Join(query.WorkTree, ".git")); err != nil {
		return wire.GitState{}
	}
	state, err := readState(query)
	if err != nil {
		return wire.GitState{Exists: true, Problem: err.Error()}
	}
	return state
}

func readState(query wire.GitQuery) (wire.GitState, error) {
	repository, err := gitrepo.Open(query.WorkTree)
	if err != nil {
		return wire.GitState{}, err
	}
	if repository.HasReftable() {
		return wire.GitState{}, errors.New("its refs are in a reftable")
	}
	state := wire.GitState{Exists: true, IDSize: repository.ObjectFormat().Size()}
	state.Position, err = readPosition(repository, query.WithIndex)
	if err != nil {
		return state, err
	}
	if query.Branch != "" {
		commit, err := repository.ResolveRef(query.Branch)
		if err != nil {
			return state, err
		}
		state.BranchCommit = commit.String()
	}
	state.KeptPacks = keptPacks(repository)
	// Without its notes the host only sends more.
	state.ObjectsNote, _ = gitrepo.ReadFile(filepath.Join(repository.GitDir, wire.GitObjectsNote), wire.MaxGitNote)
	state.HeadNote, _ = gitrepo.ReadFile(filepath.Join(repository.GitDir, wire.GitHeadNote), wire.MaxGitNote)
	return state, nil
}

func readPosition(repository gitrepo.Repository, withIndex bool) (wire.GitPosition, error) {
	head, err := repository.Head()
	position := wire.GitPosition{Branch: head.Target, Commit: head.ID.String()}
	if err != nil || !withIndex {
		return position, err
	}
	entries, err := repository.IndexEntries()
	position.Index = gitrepo.IndexDigest(entries)
	return position, err
}

func keptPacks(repository gitrepo.Repository) (names []string) {
	dir := filepath.Join(repository.CommonDir, gitrepo.PackFolder)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, isKept := strings.CutSuffix(entry.Name(), ".keep")
		stem := filepath.Join(dir, name)
		if isKept && exists(stem+".pack") && exists(stem+".idx") {
			names = append(names, name)
		}
	}
	return names
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// SendObjects writes objects in the form that wire.CallGitObjects describes.
func SendObjects(request wire.GitObjects, w io.Writer) error {
	if err := sendObjects(request, w); err != nil {
		return errdefs.New(api.CodeCorrupt, "cannot read the guest's Git repository: %w", err).
			WithHint("Run `git fsck` there, with `mirage exec` (vm_exec).")
	}
	return nil
}

func sendObjects(request wire.GitObjects, w io.Writer) error {
	repository, err := gitrepo.Open(request.WorkTree)
	if err != nil {
		return err
	}
	store, err := gitstore.Open(filepath.Join(repository.CommonDir, "objects"), repository.ObjectFormat(), nil)
	if err != nil {
		return err
	}
	defer store.Close()
	send := func(kind gitobject.Type, size int64, content io.Reader) error {
		if _, err := w.Write(binary.BigEndian.AppendUint64([]byte{byte(kind)}, uint64(size))); err != nil {
			return err
		}
		_, err := io.CopyN(w, content, size)
		return err
	}
	for _, text := range request.IDs {
		id, _ := gitobject.ParseID(text)
		err := store.Stream(id, send)
		if errors.Is(err, gitstore.ErrMissing) {
			err = send(0, 0, strings.NewReader(""))
		}
		if err != nil {
			return fmt.Errorf("the object %s: %w", id, err)
		}
	}
	return nil
}
