package agent

import (
	"context"
	"encoding/binary"
	"io"

	"github.com/mirage/mirage/pkg/internal/guest/scrub"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// helperRoutes are the calls of a helper VM. Only a guest that Mirage booted can be one.
func (s *Server) helperRoutes() []route {
	if machine, ok := s.machine.(*Linux); !ok || !machine.Managed {
		return nil
	}
	return []route{
		downloadRoute(wire.CallScrub, scrubDisk),
		downloadRoute(wire.CallPackDisk, packDisk),
		downloadRoute(wire.CallPackChanges, packChanges),
	}
}

func scrubDisk(ctx context.Context, request wire.Scrub, w io.Writer) (wire.Scrubbed, error) {
	scrubbed, used, err := scrub.Disk(ctx, request)
	if err != nil {
		return scrubbed, err
	}
	var raw [16]byte
	for _, r := range used {
		binary.BigEndian.PutUint64(raw[:], uint64(r.Start))
		binary.BigEndian.PutUint64(raw[8:], uint64(r.End))
		if _, err := w.Write(raw[:]); err != nil {
			return scrubbed, err
		}
	}
	return scrubbed, nil
}

func packDisk(_ context.Context, _ wire.None, w io.Writer) (wire.None, error) {
	return wire.None{}, scrub.Pack(w)
}

func packChanges(_ context.Context, _ wire.None, w io.Writer) (wire.None, error) {
	return wire.None{}, scrub.PackChanges(w)
}
