package buildfiles

import (
	"context"
	"encoding/hex"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// DigestFrom sums up the files that CopyFrom would copy, with their owners and extended
// attributes and without their times.
func DigestFrom(
	ctx context.Context, guest *agentclient.Client, sourceRoot string, step dockerfile.Copy,
) (string, error) {
	sum, err := guest.DigestInStage(ctx, wire.StageSources{Root: sourceRoot, Selection: selectionOf(step)})
	return hex.EncodeToString(sum), err
}

// CopyFrom carries out a COPY --from within the guest. Its here-documents are left to an Upload.
func CopyFrom(ctx context.Context, guest *agentclient.Client, sourceRoot, root string, step dockerfile.Copy) error {
	return guest.CopyToStage(ctx, wire.StageCopy{
		From: wire.StageSources{Root: sourceRoot, Selection: selectionOf(step)},
		To:   targetOf(root, step),
	})
}

// Mkdir makes the folder of a WORKDIR.
func Mkdir(ctx context.Context, guest *agentclient.Client, root string, mkdir dockerfile.Mkdir) error {
	return guest.MkdirInStage(ctx, wire.StageMkdir{Root: root, Path: mkdir.Path, User: mkdir.User})
}

func selectionOf(step dockerfile.Copy) copysource.Selection {
	return copysource.Selection{Paths: step.Paths, Excludes: step.Excludes, Parents: step.Parents}
}

func targetOf(root string, step dockerfile.Copy) wire.StageTarget {
	return wire.StageTarget{Root: root, Dest: step.Dest, Chown: step.Chown, Chmod: step.Chmod}
}
