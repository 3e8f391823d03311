package macos

import (
	"context"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
)

// UpdateAgent edits the raw disk of a stopped guest that has an agent, so that it runs the one
// at hostPath. A privacy grant names one build, so the grant is renewed with it. It needs no
// sudo, since a file that is written in place stays root's.
func UpdateAgent(ctx context.Context, disk, hostPath string) error {
	program, err := os.ReadFile(hostPath)
	if err != nil {
		return err
	}
	signature, err := codesign.Read(hostPath)
	if err != nil {
		return err
	}
	return withDataVolume(ctx, disk, func(volume dataVolume) error {
		return volume.edit(ctx, func(root *os.Root) error {
			if err := overwrite(root, strings.TrimPrefix(agentPath, "/"), program); err != nil {
				return err
			}
			err := grant(ctx, root, signature.Requirement())
			if errdefs.Is(err, api.CodeUnsupported) {
				return nil // without a database of a known form, the old agent had no grant either
			}
			return err
		})
	})
}

// overwrite refuses a file that is missing, as a new one would not be root's.
func overwrite(root *os.Root, name string, content []byte) error {
	if err := refuseLinks(root, name); err != nil {
		return err
	}
	if _, err := root.Stat(name); err != nil {
		return err
	}
	return root.WriteFile(name, content, 0o755)
}
