package ops_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/tests/rig"
)

func TestImagePruneSparesAPullThatIsRunning(t *testing.T) {
	host := machinetest.New(t)
	folder := cache.Folder{Root: host.Home.PrivateCache(), Name: "layer-disk-1"}
	const prune = `image_prune {"confirm": true}`
	never := func() bool { return false }
	rig.Must(t, folder.Fill(t.Context(), never, func() error {
		rig.Must(t, folder.PutBytes("disk", []byte("an hour's download")))
		return callLine(t, prune)
	}))
	rig.Equal(t, "the running pull has its disk", folder.Has("disk"), true)

	rig.Must(t, callLine(t, prune))
	rig.Equal(t, "the interrupted pull has its disk", folder.Has("disk"), false)
}
