package supervisor

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/identity"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// commonMAC is for the systems that configure their own network. Many tie those
// settings to the MAC address, and would be offline in a clone or an import.
const commonMAC = "02:6d:69:72:61:67"

// completeIdentity returns the record's identity, with a MAC address and a machine id
// added if it has none yet.
func (s *Supervisor) completeIdentity(record store.Record) (identity vm.Identity, err error) {
	identity = record.Identity
	if identity.MAC == "" {
		identity.MAC = commonMAC
		if record.Config.Boot != vm.BootEFI {
			identity.MAC = ownMAC(record)
		}
	}
	if identifier, ok := s.driver.(hypervisor.Identifier); ok && len(identity.Machine) == 0 {
		identity.Machine, err = identifier.NewMachineID(record.Config.OS)
	}
	return identity, err
}

// machineIdentity returns the identity that the machine is started with. VMs on a bridge can
// meet each other, so there each needs a MAC address of its own. The record keeps the usual
// address, for when the VM leaves the bridge.
func machineIdentity(record store.Record) vm.Identity {
	if record.Config.Network.Mode == api.NetBridged {
		record.Identity.MAC = ownMAC(record)
	}
	return record.Identity
}

func ownMAC(record store.Record) string { return macFrom(record.ID) }

// macFrom derives a MAC address from seed.
func macFrom(seed string) string {
	own := sha256.Sum256([]byte(seed))
	own[0] = own[0]&^1 | 2 // unicast, locally administered
	return net.HardwareAddr(own[:6]).String()
}

// renewIdentity gives a copied guest its own SSH host keys and boot id. It does so only
// once, so that keys which the user installs later stay.
func (s *Supervisor) renewIdentity(ctx context.Context, guest *agentclient.Client) error {
	record := s.record()
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	isTemplate := record.Role == store.Helper && s.launch.WarmUp
	if isTemplate {
		return s.markIfAnonymous(ctx, guest, record.Config)
	}
	if !record.Inherited {
		return nil
	}
	secrets := secret.NewStore(s.home)
	copied := identity.Copy{
		Guest: guest,
		Secret: func(ctx context.Context, label string) ([]byte, error) {
			return secrets.Derive(ctx, record.ID+" "+label)
		},
		Mounts:  record.Config.MountPoints(),
		Forked:  record.Status.Restored && record.Config.System().RenewsIdentityInMemory,
		OwnInit: hasOwnInit(record.Config),
	}
	notices, err := copied.Renew(ctx)
	if err != nil {
		return err
	}
	return s.update(func(r *store.Record) {
		r.Inherited = false
		r.Status.Notices = append(r.Status.Notices, notices...)
	})
}

func hasOwnInit(config vm.Config) bool { return config.Init != "" || config.Boot == vm.BootEFI }

// markIfAnonymous notes that a warm template has no identity for its forks to renew, which
// saves time in each warm run of most images. That needs a guest without SSH host keys and
// without an init system. The kernel makes its boot id when it is first read, and in such a
// guest nothing has read it yet.
func (s *Supervisor) markIfAnonymous(
	ctx context.Context, guest *agentclient.Client, config vm.Config,
) error {
	if config.Boot != vm.BootKernel || hasOwnInit(config) {
		return nil
	}
	hasKeys, err := identity.HasHostKeys(ctx, guest)
	return s.update(func(r *store.Record) { r.Anonymous = err == nil && !hasKeys })
}

func machineID(vmID string) string {
	sum := sha256.Sum256([]byte("machine-id " + vmID))
	return hex.EncodeToString(sum[:16])
}
