package export

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestAnUnsyncedDiskIsNotedOnce(t *testing.T) {
	var out outgoing
	out.bundle.Files.Unsynced = true
	_, err := out.rangesToSend(t.Context(), false)
	rig.Must(t, err)
	rig.Equal(t, "notices", strings.Join(out.report(oci.Packed{}).Notices, "\n"), vm.UnsyncedBootNotice)
}
