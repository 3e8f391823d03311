package ops

import (
	"io/fs"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
)

// A saved memory holds the agent that it was saved with. This file says what a copy
// cannot do with an older one.

const (
	getCurrentAgent = "`mirage restart` (vm_restart) gives it the current one."
	oldAgentNotice  = "The guest has an older agent, which fills holes, copies files in /proc as empty, " +
		"and gives a file that it replaces to the image's user. " + getCurrentAgent
)

func oldAgentCannot(what string) error {
	return errdefs.New(api.CodeUnsupported, "the guest has an older agent, which cannot %s", what).
		WithHint("Copy without it. Or %s", getCurrentAgent)
}

// checkNoGitFolder refuses a copy in which an older agent may have applied globs to a Git folder.
func checkNoGitFolder(staged archive.Staged) error {
	return filepath.WalkDir(staged.Path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// A bare repository has any name, so it is known by its HEAD.
		if entry.Name() == "HEAD" || (entry.Name() == ".git" && entry.IsDir()) {
			return oldAgentCannot("keep the globs that exclude files out of a Git folder")
		}
		return nil
	})
}
