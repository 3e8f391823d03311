package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/net/hostdns"
	"github.com/mirage/mirage/pkg/internal/net/netstack"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/socketpair"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// uplink is all that connects the guest to the world: its network, its secrets
// and its forwards.
type uplink struct {
	// frames is the hypervisor's end of the socket pair that carries the Ethernet frames.
	frames *os.File
	// bridge is the host interface that the machine was started on, if any.
	bridge   string
	log      *vmlog.Writer
	gate     *egress.Gate
	network  *netstack.Network
	secrets  *secret.Injector
	forwards *forward.Set
	// trusted has the authorities of the setting trust_certificates, as they were at the start.
	trusted []byte
}

// startUplink makes the uplink, and returns what the user should know about it.
func (s *Supervisor) startUplink() (notices []string, err error) {
	record := s.record()
	var remembered vm.NetworkMemory
	if record.Memory != nil {
		remembered = record.Memory.Network
	}
	settings, err := config.Load(s.home)
	if err != nil {
		return nil, err
	}
	trusted, err := settings.TrustCertificates.PEM()
	if err != nil {
		return nil, err
	}
	hostEnd, guestEnd, err := socketpair.Frames()
	if err != nil {
		return nil, err
	}
	secrets := secret.NewStore(s.home)
	u := &uplink{
		frames:  guestEnd,
		bridge:  bridgeOf(networkOf(record)),
		log:     vmlog.NewWriter(s.console.dir, vmlog.Network),
		secrets: secret.NewInjector(secrets, cmp.Or(remembered.Authority, record.ID), trusted),
		trusted: trusted,
	}
	guest := agentclient.New(s.openForForward)
	u.forwards = forward.NewSet(guest.Dial, guest.DialUDP, u.logFailedForward)
	u.gate = egress.NewGate(egress.HostWorld(hostdns.New()), egress.LogTo(u.log))
	u.gate.Remember(remembered.Answers)
	u.network = netstack.Serve(netstack.Config{
		Frames:  hostEnd,
		MTU:     s.driverInfo.MTU,
		Gate:    u.gate,
		Secrets: u.secrets,
	})
	s.uplink = u

	if err := s.applyRules(); err != nil {
		return nil, err
	}
	notices = u.notices(record, secrets)
	_ = u.forwards.Apply(record.Forwards) // a taken port is no reason not to start
	return notices, nil
}

// notices returns the ways in which the network may differ from what the user expects.
func (u *uplink) notices(record store.Record, secrets secret.Store) []string {
	var notices []string
	if u.bridge != "" {
		notices = append(notices, "The guest is bridged to "+u.bridge+": "+
			"network rules do not apply, secrets are not injected, and no connection is logged.")
	}
	if rules := networkOf(record); rules.Mode == api.NetNone && len(rules.Allow) > 0 {
		notices = append(notices, "The guest has no network, so it cannot reach the allowed hosts. "+
			"To let it, add --net allowlist (net).")
	}
	if u.gate.Policy().HasRedundantRules() {
		notices = append(notices, "The guest can reach the whole internet. "+
			"To hold it to the allowed hosts, add --net allowlist (net).")
	}
	for _, name := range record.Config.Network.Secrets {
		if _, err := secrets.Get(name); err != nil {
			notices = append(notices, "The guest has only a placeholder: "+err.Error()+".")
		}
	}
	return notices
}

// bridgeOf returns the host interface to bridge to, if any. It ignores Bridge in any other
// mode, because the mode is what a permission profile checks.
func bridgeOf(rules vm.Network) string {
	if rules.Mode != api.NetBridged {
		return ""
	}
	return rules.Bridge
}

// applyNetwork brings a running VM's rules and forwards in line with the record.
func (s *Supervisor) applyNetwork() error {
	record := s.record()
	if bridgeOf(networkOf(record)) != s.uplink.bridge {
		return errdefs.New(api.CodeWrongState,
			"%s must be stopped to join or leave a bridge", record.Name).
			WithHint("Stop it with `mirage stop %s` (vm_stop).", record.Name)
	}
	if err := s.applyRules(); err != nil {
		return err
	}
	return s.applyForwards(record)
}

// applyForwards opens and closes forwards, and records those that could not be opened.
func (s *Supervisor) applyForwards(record store.Record) error {
	if err := s.uplink.forwards.Apply(record.Forwards); err != nil {
		return err
	}
	closed := s.uplink.forwards.Closed()
	if slices.Equal(closed, record.Status.Closed) {
		return nil
	}
	return s.update(func(r *store.Record) { r.Status.Closed = closed })
}

func (s *Supervisor) applyRules() error {
	rules := networkOf(s.record())
	policy, err := egress.NewPolicy(rules)
	if err != nil {
		return err
	}
	s.uplink.network.SetPolicy(policy)
	return s.uplink.secrets.SetSecrets(s.life, rules.Secrets)
}

// describeNetwork tells the guest how to use the uplink.
func (s *Supervisor) describeNetwork(setup *wire.Setup) {
	placeholders, ownAuthority := s.uplink.secrets.ForGuest()
	setup.Env = append(setup.Env, placeholders...)
	setup.TrustPEM = slices.Concat(ownAuthority, s.uplink.trusted)
	if len(setup.TrustPEM) > 0 {
		setup.PublicRootsPEM = publicRoots()
	}
	switch {
	case s.uplink.bridge != "":
		setup.Network = &wire.Network{DHCP: true}
	case s.uplink.gate.Policy().Online():
		gateway := egress.GatewayAddr()
		setup.Network = &wire.Network{
			Address: egress.GuestAddr(),
			Gateway: gateway,
			DNS:     []netip.Addr{gateway},
			MTU:     s.driverInfo.MTU,
		}
	}
}

// openForForward goes through the agent, so a forward needs no network. The VM is not idle
// while the stream lasts.
func (s *Supervisor) openForForward(ctx context.Context) (io.ReadWriteCloser, error) {
	stream, _, err := s.Open(ctx, control.Agent)
	return stream, err
}

// logFailedForward goes by the error's code, since its text may be the guest's.
func (u *uplink) logFailedForward(f vm.Forward, err error) {
	cause := "the guest's agent did not answer"
	switch errdefs.From(err).Code {
	case api.CodeUnavailable:
		cause = fmt.Sprintf("nothing in the guest listens on port %d", f.GuestPort)
	case api.CodeUnsupported:
		cause = "the guest has an older agent, which cannot forward UDP until the VM is restarted"
	case api.CodeWrongState:
		cause = "the VM is not running"
	default:
	}
	egress.LogTo(u.log)(egress.Event{
		Verdict:  egress.Failed,
		Protocol: egress.Protocol(f.Protocol()),
		Forward:  f.String(),
		Error:    cause,
	})
}

// memory returns what a saved guest needs its next uplink to know.
func (u *uplink) memory() vm.NetworkMemory {
	return vm.NetworkMemory{
		Answers:   u.gate.Answers(),
		Authority: u.secrets.Authority(),
		Bridged:   u.bridge != "",
	}
}

// close accepts a nil uplink, which is what a start leaves that failed early.
func (u *uplink) close() {
	if u == nil {
		return
	}
	_ = u.forwards.Apply(nil)
	u.network.Close()
	_ = u.frames.Close()
	_ = u.log.Close()
}

// networkOf returns the rules in force. A boot that installs the agent over SSH needs the
// private network, and gets nothing beyond it.
func networkOf(record store.Record) vm.Network {
	if record.AwaitsAgentBySSH() {
		return vm.Network{Mode: api.NetAllowlist}
	}
	return record.Config.Network
}
