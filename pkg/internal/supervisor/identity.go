package supervisor

import (
	"crypto/sha256"
	"net"

	"github.com/mirage/mirage/pkg/internal/hypervisor"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// commonMAC is for the systems that configure their own network. Many tie those
// settings to the MAC address, and would be offline in a clone or an import.
const commonMAC = "02:6d:69:72:61:67"

// identity returns the record's identity with what it lacks. A saved memory fits
// only the one that it has.
func (s *Supervisor) identity(record store.Record, restoring bool) (identity vm.Identity, err error) {
	if identity = record.Identity; !restoring {
		identity.MAC = macToBootWith(record)
	}
	if identifier, ok := s.driver.(hypervisor.Identifier); ok && len(identity.Machine) == 0 {
		identity.Machine, err = identifier.NewMachineID(record.Config.OS)
	}
	return identity, err
}

func macToBootWith(record store.Record) string {
	// Only on a bridge can two VMs meet, and there an inherited address will not do.
	if record.Config.Network.Mode != vm.NetBridged {
		if record.Identity.MAC != "" {
			return record.Identity.MAC
		} else if record.Config.Boot == vm.BootEFI {
			return commonMAC
		}
	}
	own := sha256.Sum256([]byte(record.ID))
	own[0] = own[0]&^1 | 2 // unicast, locally administered
	return net.HardwareAddr(own[:6]).String()
}
