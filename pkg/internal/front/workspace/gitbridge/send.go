package gitbridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"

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
// Before you use a disk again, ask HoldsWithdrawn.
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
	for _, folder := range s.place.repositoryFolders() {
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
	earlier, _ := s.previous.find(folder)
	repository, settings, problem := openWithSettings(s.place, folder)
	if problem != nil {
		state = s.withoutGit(folder, problem)
		state.Digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, state.Notices)))
		if state.Digest == earlier.Digest {
			return earlier, false, nil
		}
		return state, true, s.clear(ctx, folder)
	}
	digest := repository.digest(settings)
	if digest == earlier.Digest {
		return earlier, false, nil
	}

	planned := transfer{repository: repository, settings: settings, mirrors: s.mirrors}
	planned.keepsPacks = s.mirrors && repository.stillShares(ctx, earlier.Held)
	state, err = send(ctx, planned, digest)
	if errors.As(err, &unreadableError{}) {
		// After a commit, git may be moving objects into a pack in the background.
		state, err = send(ctx, planned, digest)
	}
	if unreadable, ok := errors.AsType[unreadableError](err); ok {
		// This state gets no digest: that does not cover the objects, so it would not show a repair.
		return s.withoutGit(folder, unreadable), true, s.clear(ctx, folder)
	}
	return state, true, err
}

// unreadableError is a fault of the host's repository. The workspace does without Git then.
type unreadableError struct{ error }

// send carries out a transfer of a repository whose state has the digest.
func send(ctx context.Context, t transfer, digest string) (state repositoryFingerprint, err error) {
	t.dir, err = os.MkdirTemp(t.repository.place.TempDir, "git-")
	if err != nil {
		return state, err
	}
	defer os.RemoveAll(t.dir)
	if err := t.run(ctx); err != nil {
		return state, err
	}
	state = repositoryFingerprint{Folder: t.repository.folder, Held: t.held}
	if !t.isUnfinished {
		state.Digest = digest
	}
	for _, notice := range t.notices {
		state.Notices = append(state.Notices, noticeAbout(state.Folder, notice))
	}
	return state, nil
}

// withoutGit returns the state of a folder whose repository cannot be sent.
func (s sender) withoutGit(folder string, problem error) repositoryFingerprint {
	state := repositoryFingerprint{Folder: folder, Notices: s.explain(folder, problem)}
	if s.mirrors {
		state.Held = &holdings{}
	}
	return state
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
