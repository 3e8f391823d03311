package files

import (
	"io"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Pack writes a file or a tree to w.
func (u User) Pack(request wire.Pack, w io.Writer) (archive.Report, error) {
	// The host caches the disk already, and filling the guest's cache costs more than the read.
	const large = 64 << 20
	report, err := archive.Pack(w, archive.Source{
		Path:         u.clean(request.Path),
		Filter:       request.Filter,
		GitEnv:       u.Env,
		PlainTar:     !request.Pieces,
		UncachedFrom: large,
	})
	return report, explain(err)
}

// Unpack writes what Pack made on the host.
func (u User) Unpack(request wire.Unpack, r io.Reader) (wire.Unpacked, error) {
	target := u.targetOf(request)
	target.Trusted = true
	return unpack(r, target)
}

// UnpackForeign writes what Pack made in another guest.
func (u User) UnpackForeign(request wire.Unpack, r io.Reader) (wire.Unpacked, error) {
	target := u.targetOf(request)
	target.KeepsAllLinks = true
	return unpack(r, target)
}

func (u User) targetOf(request wire.Unpack) archive.Target {
	return archive.Target{
		Path:           u.resolve(request.Path),
		Name:           request.Name,
		Owner:          u.Owner,
		KeepsHardLinks: true,
	}
}

func unpack(r io.Reader, target archive.Target) (wire.Unpacked, error) {
	path, report, err := archive.Unpack(r, target)
	return wire.Unpacked{Path: path, Report: report}, explain(err)
}
