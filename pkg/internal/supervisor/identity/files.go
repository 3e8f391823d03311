package identity

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize/hostkeys"
)

// The functions here treat a file in a mount as absent, because it is the host's.

// inMount reports whether a path leads into a mount, directly or through links.
func (c Copy) inMount(ctx context.Context, file string) (bool, error) {
	// A path that takes more steps, as a loop of links does, counts as mounted and is left alone.
	const maxSteps = 100
	if len(c.Mounts) == 0 {
		return false, nil
	}
	reached := "/"
	rest := strings.Split(file, "/")
	for steps := 0; len(rest) > 0; steps++ {
		next := path.Join(reached, rest[0])
		rest = rest[1:]
		if slices.Contains(c.Mounts, next) || steps == maxSteps {
			return true, nil
		}
		listing, err := c.Guest.ListFiles(ctx, wire.ListFiles{Path: next})
		if err != nil && !isAbsent(err) {
			return false, err
		}
		target := listing.Self.Target
		if target == "" {
			reached = next
			continue
		}
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			reached = "/"
		}
	}
	return false, nil
}

// isAbsent reports whether a path is missing, or is not the kind of file that was expected.
func isAbsent(err error) bool {
	return errdefs.Is(err, api.CodeNotFound) || errdefs.Is(err, api.CodeInvalidArgument)
}

// list returns the paths in a folder, and none if there is no such folder.
func (c Copy) list(ctx context.Context, dir string) (paths []string, err error) {
	if mounted, err := c.inMount(ctx, dir); mounted || err != nil {
		return nil, err
	}
	page := wire.Page{Items: maxEntries, Bytes: maxConfigFile}
	listing, err := c.Guest.ListFiles(ctx, wire.ListFiles{Path: dir, Page: page})
	if isAbsent(err) {
		return nil, nil
	}
	for _, entry := range listing.Entries {
		paths = append(paths, path.Join(dir, entry.Path))
	}
	return paths, err
}

// read returns the start of a file.
func (c Copy) read(
	ctx context.Context, file string, limit int,
) (data []byte, exists bool, err error) {
	if mounted, err := c.inMount(ctx, file); mounted || err != nil {
		return nil, false, err
	}
	content, err := c.Guest.ReadFile(ctx, wire.ReadFile{Path: file, Limit: limit})
	if isAbsent(err) {
		return nil, false, nil
	}
	return content.Data, err == nil, err
}

// write replaces a file that read has found. The agent keeps its owner and mode.
func (c Copy) write(ctx context.Context, file string, content []byte) error {
	_, err := c.Guest.WriteFile(ctx, wire.WriteFile{Path: file}, bytes.NewReader(content))
	return err
}

// create writes a new file with the given owner and mode. The agent gives a new file to the
// image's user, so the owner may have to be changed afterwards.
func (c Copy) create(ctx context.Context, file hostkeys.Missing, content []byte) error {
	if mounted, err := c.inMount(ctx, file.Path); mounted || err != nil {
		return err
	}
	request := wire.WriteFile{Path: file.Path, Mode: &file.Mode}
	info, err := c.Guest.WriteFile(ctx, request, bytes.NewReader(content))
	if err != nil {
		return err
	}
	if info.UID == file.UID && info.GID == file.GID {
		return nil
	}
	owner := fmt.Sprintf("%d:%d", file.UID, file.GID)
	return c.runScript(ctx, `chown "$1" "$2"`, owner, file.Path)
}

// delete deletes files, and returns those that existed.
func (c Copy) delete(ctx context.Context, files []string) (deleted []string, err error) {
	for _, file := range files {
		mounted, err := c.inMount(ctx, file)
		if err != nil {
			return deleted, err
		}
		if mounted {
			continue
		}
		_, err = c.Guest.DeleteFile(ctx, wire.DeleteFile{Path: file})
		if isAbsent(err) {
			continue
		}
		if err != nil {
			return deleted, err
		}
		deleted = append(deleted, file)
	}
	return deleted, nil
}
