package gitbridge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Sent is the outcome of Send or Update.
type Sent struct {
	// Fingerprint stands for the state of the host's repositories. It is text that only this
	// package reads, and does not cover Place.LeftOut.
	Fingerprint string
	// Notices say what the guest lacks. They are safe to print.
	Notices []string
}

// Send makes the guest's Git folders mirror the host's, whatever they held. Call it after the
// working files have been copied. previous is the fingerprint of an earlier Send to the same
// disk, or empty. A repository that has not changed since then costs no call to the guest.
func Send(ctx context.Context, place Place, previous string) (Sent, error) {
	return sender{place: place, previous: parseFingerprint(previous), mirrors: true}.sendAll(ctx)
}

// Update adds the host's new commits to the guest's repositories, and never loses one of the
// guest's. HEAD and the index follow the host's unless the guest has moved them. previous is
// the fingerprint of the last Send or Update.
func Update(ctx context.Context, place Place, previous string) (Sent, error) {
	return sender{place: place, previous: parseFingerprint(previous)}.sendAll(ctx)
}

type sender struct {
	place    Place
	previous fingerprint
	// mirrors tells Send from Update.
	mirrors bool
}

func (s sender) sendAll(ctx context.Context) (Sent, error) {
	var sent Sent
	current := fingerprint{Format: fingerprintFormat}
	folders := append([]string{topFolder}, s.place.Nested...)
	slices.Sort(folders)
	for _, folder := range slices.Compact(folders) {
		if !filepath.IsLocal(folder) || s.place.leavesOut(folder) {
			continue
		}
		state, isNew, err := s.sendIfChanged(ctx, folder)
		if err != nil {
			return Sent{}, err
		}
		current.Repositories = append(current.Repositories, state)
		if isNew || s.mirrors {
			sent.Notices = append(sent.Notices, state.Notices...)
		}
	}
	for _, earlier := range s.previous.Repositories {
		if _, remains := current.find(earlier.Folder); remains {
			continue
		}
		if err := s.clear(ctx, earlier.Folder); err != nil {
			return Sent{}, err
		}
	}
	sent.Fingerprint = current.String()
	return sent, nil
}

func (s sender) sendIfChanged(
	ctx context.Context, folder string,
) (state repositoryFingerprint, isNew bool, err error) {
	digest := sha256.New()
	repository, problem := openRepository(s.place, folder)
	var settings settings
	if problem == nil {
		settings, problem = repository.readSettings()
	}
	if problem == nil {
		repository.addTo(digest, settings)
	} else {
		fmt.Fprint(digest, s.explain(folder, problem))
	}
	state = repositoryFingerprint{Folder: folder, Digest: hex.EncodeToString(digest.Sum(nil))}
	if earlier, _ := s.previous.find(folder); earlier.Digest == state.Digest {
		return earlier, false, nil
	}

	if problem == nil {
		state.Notices, err = s.send(ctx, repository, settings)
		if errors.As(err, &unreadableError{}) {
			// After a commit, git may be moving objects into a pack in the background.
			state.Notices, err = s.send(ctx, repository, settings)
		}
		unreadable, isUnreadable := errors.AsType[unreadableError](err)
		if !isUnreadable {
			return state, true, err
		}
		problem = unreadable
		// The digest does not cover the objects, so it would not show a repair.
		state.Digest = ""
	}
	state.Notices = s.explain(folder, problem)
	return state, true, s.clear(ctx, folder)
}

// unreadableError is a fault of the host's repository. The workspace does without Git then.
type unreadableError struct{ error }

func (s sender) send(ctx context.Context, repository *hostRepository, settings settings) ([]string, error) {
	dir, err := os.MkdirTemp(s.place.TempDir, "git-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	transfer := transfer{repository: repository, settings: settings, dir: dir}
	err = transfer.run(ctx, s.mirrors)
	for i, notice := range transfer.notices {
		transfer.notices[i] = noticeAbout(repository.folder, notice)
	}
	return transfer.notices, err
}

// explain returns the notices for a repository that cannot be sent.
func (s sender) explain(folder string, problem error) []string {
	if !errors.Is(problem, errNoRepository) {
		return []string{noticeAbout(folder, fmt.Sprintf("The Git repository was not copied: %v.", problem))}
	}
	if folder != topFolder {
		return nil
	}
	outer, err := gitrepo.Find(s.place.Host)
	if err != nil {
		return nil
	}
	return []string{noticeAbout(folder, fmt.Sprintf(
		"The workspace has no Git history, since it is only a part of the repository %s. "+
			"Make that folder the workspace to have it.", outer.WorkTree))}
}

func noticeAbout(folder, text string) string {
	if folder != topFolder {
		text = "In " + folder + ": " + text
	}
	return escape.Line(text)
}

// clear removes a .git that the host has no match for. Update leaves it, with its commits.
func (s sender) clear(ctx context.Context, folder string) error {
	if !s.mirrors {
		return nil
	}
	request := wire.DeleteFile{Path: path.Join(s.place.guestPath(folder), ".git"), Recursive: true}
	_, err := s.place.Agent.DeleteFile(ctx, request)
	// The second is for a folder that has become a file, or a mount.
	if errdefs.Is(err, api.CodeNotFound) || errdefs.Is(err, api.CodeInvalidArgument) {
		return nil
	}
	return err
}
