package supervisor

import (
	"crypto/sha256"
	"net"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// commonMAC is for the systems that configure their own network. Many tie those
// settings to the MAC address, and would be offline in a clone or an import.
const commonMAC = "02:6d:69:72:61:67"

// completeIdentity returns the record's identity with what it lacks.
func (s *Supervisor) completeIdentity(record store.Record) (identity vm.Identity, err error) {
	identity = record.Identity
	if identity.MAC == "" {
		if identity.MAC = commonMAC; record.Config.Boot != vm.BootEFI {
			identity.MAC = ownMAC(record)
		}
	}
	if identifier, ok := s.driver.(hypervisor.Identifier); ok && len(identity.Machine) == 0 {
		identity.Machine, err = identifier.NewMachineID(record.Config.OS)
	}
	return identity, err
}

// shownIdentity is what the machine gets. Only on a bridge can two VMs meet, and
// there a shared address will not do. The record keeps it for when the VM leaves.
func shownIdentity(record store.Record) vm.Identity {
	if record.Config.Network.Mode == api.NetBridged {
		record.Identity.MAC = ownMAC(record)
	}
	return record.Identity
}

func ownMAC(record store.Record) string { return macFrom(record.ID) }

func macFrom(seed string) string {
	own := sha256.Sum256([]byte(seed))
	own[0] = own[0]&^1 | 2 // unicast, locally administered
	return net.HardwareAddr(own[:6]).String()
}
