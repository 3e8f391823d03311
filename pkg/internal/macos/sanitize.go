package macos

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/internal/sanitize"
)

// ErrEncrypted is the cause when FileVault hides a guest's files from the host.
var ErrEncrypted = errors.New("the guest's data volume is encrypted")

// Sanitize has cleaner work on the data volume of a raw disk.
func Sanitize(ctx context.Context, disk string, cleaner *sanitize.Cleaner) error {
	return withDataVolume(ctx, disk, func(volume dataVolume) error {
		return volume.edit(ctx, cleaner.CleanMac)
	})
}
