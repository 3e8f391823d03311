// Package images keeps the local images: it finds, pulls, imports and removes them, and
// makes the default image and the kernels on first use.
package images

import (
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Service keeps the images of one home.
type Service struct {
	Home       store.Home
	Spawner    *spawn.Service
	Registries oci.Client
	// Archive is where the packages of the default image and the kernels come from.
	Archive debian.Archive
	// DefaultSize is the size of the default image's VMs.
	DefaultSize config.Size
	// AfterRemove is called when an image may have gone, so that whatever was kept ready
	// for runs of it can go too.
	AfterRemove func()
}
