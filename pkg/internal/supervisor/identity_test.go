package supervisor

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestWhichVMsShareAMAC(t *testing.T) {
	const inherited = "02:00:00:00:00:01"
	for _, c := range []struct {
		boot   vm.Boot
		mode   api.NetworkMode
		had    string
		shared bool
	}{
		{vm.BootEFI, api.NetPublic, "", true},
		{vm.BootEFI, api.NetBridged, "", false},
		{vm.BootEFI, api.NetBridged, commonMAC, false},
		{vm.BootKernel, api.NetPublic, "", false},
		{vm.BootKernel, api.NetPublic, inherited, true},
		{vm.BootKernel, api.NetBridged, inherited, false},
		{vm.BootMacOS, api.NetPublic, "", false},
	} {
		macOf := func(id string) string {
			record := store.Record{ID: id}
			record.Config.Boot, record.Config.Network.Mode, record.Identity.MAC = c.boot, c.mode, c.had
			return boot(t, &record)
		}
		if one, other := macOf("1"), macOf("2"); (one == other) != c.shared {
			t.Errorf("%+v: %s and %s", c, one, other)
		}
	}
}

func TestAMACOutlastsABridge(t *testing.T) {
	record := store.Record{ID: "1"}
	record.Config.Boot, record.Config.Network.Mode = vm.BootEFI, api.NetBridged
	bridged := boot(t, &record)
	record.Config.Network.Mode = api.NetPublic
	if after := boot(t, &record); bridged == commonMAC || after != commonMAC {
		t.Errorf("%s on the bridge, %s after it", bridged, after)
	}
}

// boot does to a record what startMachine does, and returns the guest's address.
func boot(t *testing.T, record *store.Record) string {
	t.Helper()
	var err error
	if record.Identity, err = new(Supervisor).completeIdentity(*record); err != nil {
		t.Fatal(err)
	}
	return machineIdentity(*record).MAC
}
