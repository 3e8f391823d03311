package export

import (
	"context"
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// A volume is opaque if Mirage cannot tell its free space from its files. Free space can hold
// deleted files, so such a volume is sent only if the caller asks for that.

// opaqueRanges returns what to send of the opaque volumes.
func (o *outgoing) opaqueRanges(ctx context.Context, withFreeSpace bool) (byterange.Set, error) {
	var volumes []wire.OpaqueVolume
	var ranges byterange.Set
	for _, volume := range o.scrubbed.Opaque {
		pieces := byterange.Union(volume.Pieces)
		blank, err := isBlank(ctx, o.diskPath(), pieces)
		if err != nil {
			return nil, err
		}
		if blank {
			continue // only zeros, so nothing to hide or to send
		}
		volumes = append(volumes, volume)
		ranges = byterange.Union(ranges, pieces)
	}
	if len(volumes) == 0 {
		return nil, nil
	}
	if !withFreeSpace {
		return nil, freeSpaceError(volumes)
	}
	o.notices = append(o.notices, "Free space was not left out of "+describeOpaque(volumes)+
		". Deleted files may be there, "+
		"and so may host keys, passwords and whatever else Mirage removes or could not see.")
	found, err := findAuthority(ctx, o.diskPath(), ranges)
	if err != nil {
		return nil, err
	}
	certificates := byterange.Union(found.PEM, found.DER)
	if len(certificates) > 0 {
		o.notices = append(o.notices, fmt.Sprintf(
			"Zeros replaced the %d copies of Mirage's certificate authority that were there.", len(certificates)))
	}
	return ranges.Minus(certificates), nil
}

func describeOpaque(volumes []wire.OpaqueVolume) string {
	var parts []string
	for _, volume := range volumes {
		parts = append(parts, volume.Name+", because "+volume.Cause)
	}
	return wire.Printable(strings.Join(parts, "; and of "))
}

func freeSpaceError(volumes []wire.OpaqueVolume) error {
	return errdefs.New(api.CodeUnsupported, "Mirage cannot leave out the free space of %s", describeOpaque(volumes)).
		WithHint("Free space can hold deleted files. " +
			"To send it all the same, pass --with-free-space (with_free_space).")
}
