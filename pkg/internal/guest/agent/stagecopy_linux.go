package agent

import (
	"context"
	"io"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/stagecopy"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// stageCopyRoutes are the calls behind a Dockerfile's COPY, ADD and WORKDIR.
func stageCopyRoutes() []route {
	return []route{
		uploadRoute(wire.CallStageUpload, uploadToStage),
		replyRoute(wire.CallStageCopy, copyToStage),
		replyRoute(wire.CallStageDigest, stagecopy.Digest),
		replyRoute(wire.CallStageMkdir, mkdirInStage),
	}
}

func uploadToStage(target wire.StageTarget, stream io.Reader) (wire.None, error) {
	owner, err := ownerInStage(target.Root, target.Chown)
	if err != nil {
		return wire.None{}, err
	}
	return wire.None{}, stagecopy.Receive(target, owner, stream)
}

func copyToStage(ctx context.Context, request wire.StageCopy) (wire.None, error) {
	owner, err := ownerInStage(request.To.Root, request.To.Chown)
	if err != nil {
		return wire.None{}, err
	}
	return wire.None{}, stagecopy.Copy(ctx, request, owner)
}

func mkdirInStage(_ context.Context, request wire.StageMkdir) (wire.None, error) {
	owner, err := ownerInStage(request.Root, request.User)
	// USER may name an account that does not exist yet. Docker then gives the folder to root.
	if err != nil && !errdefs.Is(err, api.CodeNotFound) {
		return wire.None{}, err
	}
	return wire.None{}, stagecopy.Mkdir(request.Root, request.Path, owner)
}

// ownerInStage looks up USER or USER:GROUP, and returns nil for "". Unlike the user of a command,
// a number without a group stands for the group too.
func ownerInStage(root, spec string) (*stagecopy.Owner, error) {
	if spec == "" {
		return nil, nil
	}
	user, group, _ := strings.Cut(spec, ":")
	uid, entry, err := findInStage(root, "/etc/passwd", "user", user)
	if err != nil {
		return nil, err
	}
	owner := &stagecopy.Owner{UID: uid, GID: uid}
	if len(entry) > 3 {
		owner.GID, _ = parseID(entry[3])
	}
	if group != "" {
		owner.GID, _, err = findInStage(root, "/etc/group", "group", group)
		if err != nil {
			return nil, err
		}
	}
	return owner, nil
}

// findInStage is findEntry for a stage's file. Numbers and root need no file, and have no entry.
func findInStage(root, file, kind, key string) (id uint32, entry []string, err error) {
	if key == "" || key == "root" {
		return 0, nil, nil
	}
	if id, isNumber := parseID(key); isNumber {
		return id, nil, nil
	}
	text, err := stagecopy.ReadAccounts(root, file)
	if err != nil {
		return 0, nil, err
	}
	id, entry, found := findEntry(text, key)
	if !found {
		return 0, nil, errdefs.New(api.CodeNotFound, "the stage's %s has no %s %.100q", file, kind, key).
			WithHint("Add the %s in an earlier step, or name it by a numeric id.", kind)
	}
	return id, entry, nil
}
