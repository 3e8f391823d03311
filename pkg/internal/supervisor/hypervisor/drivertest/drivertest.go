// Package drivertest is the conformance suite of the hypervisor contract. It
// boots real guests with the real agent, and tries each optional ability on the
// drivers that have it. It never asks which driver it is testing.
package drivertest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"image"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Run tests the drivers that newDriver makes.
//
// bootable is a Linux guest with the agent and busybox, whose first disk is raw
// and whose second is read-only. The suite writes only to copies of the first,
// and fills in Identity, Frames, Console and Lock.
func Run(t *testing.T, newDriver func() hypervisor.Driver, bootable hypervisor.Spec) {
	s := suite{newDriver: newDriver, bootable: bootable}
	t.Run("probe", s.probe)
	t.Run("refused starts", s.refusedStarts)
	t.Run("life", s.life)
	t.Run("saved memory", s.savedMemory)
}

type suite struct {
	newDriver func() hypervisor.Driver
	bootable  hypervisor.Spec
}

func (s suite) probe(t *testing.T) {
	first, err := s.newDriver().Probe(t.Context(), s.bootable.Hardware)
	check(t, err)
	second, err := s.newDriver().Probe(t.Context(), s.bootable.Hardware)
	check(t, err)
	if first.Driver == "" || first.Accelerator == "" || first.MTU < 1500 {
		t.Errorf("incomplete description of the host: %+v", first)
	}
	if first.Fingerprint == "" || first.Fingerprint != second.Fingerprint {
		t.Errorf("fingerprints %q and %q, want one that is stable", first.Fingerprint, second.Fingerprint)
	}
	if first.Emulated && len(first.Notices) == 0 {
		t.Error("emulation comes without a notice")
	}
}

func (s suite) refusedStarts(t *testing.T) {
	spec := s.freshSpec(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.refuse(cancelled, t, spec); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled start: %v", err)
	}
	spec.Disks[0].Path = filepath.Join(t.TempDir(), "missing.raw")
	if err := s.refuse(t.Context(), t, spec); errors.Is(err, hypervisor.ErrRestore) {
		t.Errorf("a missing disk is blamed on saved memory: %v", err)
	}
}

// life takes one machine from its start to its power-off.
func (s suite) life(t *testing.T) {
	spec := s.freshSpec(t)
	spec.Hardware.CPUs = 2
	spec.Hardware.Display = vm.Display{Width: 800, Height: 600}
	spec.Cmdline += " mirage.display=1"
	g := s.start(t, spec)
	if _, redirects := g.Machine.(hypervisor.Redirector); g.host.Overlays && !redirects {
		t.Error("the driver reads overlays, but its machine is no Redirector")
	}
	t.Run("hardware", g.hasItsHardware)
	t.Run("console", g.writesToItsConsole)
	t.Run("frames", g.exchangesFrames)
	if screener, ok := g.Machine.(hypervisor.Screener); ok {
		t.Run("screen", func(t *testing.T) { servesItsScreen(t, screener) })
	}
	if photographer, ok := g.Machine.(hypervisor.Photographer); ok {
		t.Run("photograph", func(t *testing.T) { g.photographsItsScreen(t, photographer) })
	}
	if pinger, ok := g.Machine.(hypervisor.Pinger); ok {
		t.Run("ping", func(t *testing.T) { check(t, pinger.Ping(patient(t))) })
	}
	if pauser, ok := g.Machine.(hypervisor.Pauser); ok {
		t.Run("pause", func(t *testing.T) { g.standsStill(t, pauser) })
	}
	// A machine that can be saved reboots after a restore, which is the harder case.
	if !g.saves() {
		t.Run("reboot", g.survivesAReboot)
	}
	t.Run("power-off", func(t *testing.T) {
		check(t, g.agent.Shutdown(patient(t)))
		// A guest may ignore the button, and this one may be gone already.
		_ = g.PowerButton(patient(t))
		g.endsCleanly(t)
	})
}

func (g *guest) hasItsHardware(t *testing.T) {
	g.expect(t, "nproc", strconv.Itoa(g.spec.Hardware.CPUs))
	g.expect(t, "cat /sys/class/net/eth0/address", g.spec.Identity.MAC)
	g.expect(t, "cat /sys/block/vda/ro /sys/block/vdb/ro | xargs", "0 1")
	megabytes, err := strconv.Atoi(g.sh(t, `awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo`))
	check(t, err)
	if want := g.spec.Hardware.MemoryMB; megabytes > want || megabytes < want*2/3 {
		t.Errorf("the guest has %d MiB, want nearly %d", megabytes, want)
	}
}

func (g *guest) writesToItsConsole(t *testing.T) {
	g.sh(t, "echo words for the log >/dev/console")
	for ctx := patient(t); !g.console.contains("words for the log"); time.Sleep(10 * time.Millisecond) {
		check(t, ctx.Err())
	}
}

// exchangesFrames plays the guest's only neighbour: it answers an ARP request,
// and then receives a packet of the largest size.
func (g *guest) exchangesFrames(t *testing.T) {
	const header, arp, ipv4 = 14, 0x0806, 0x0800
	neighbour, neighbourMAC := netip.MustParseAddr("192.0.2.1"), []byte{2, 0, 0, 0, 0, 1}
	network := &wire.Network{Address: netip.MustParsePrefix("192.0.2.2/24"), Gateway: neighbour, MTU: g.host.MTU}
	check(t, g.agent.Setup(patient(t), wire.Setup{Network: network}))
	g.sh(t, "ping -c 60 -s "+strconv.Itoa(g.host.MTU-28)+" 192.0.2.1 >/dev/null 2>&1 &")

	check(t, g.wire.SetDeadline(time.Now().Add(patience)))
	for frame := make([]byte, 1<<17); ; {
		n, err := g.wire.Read(frame)
		check(t, err)
		switch binary.BigEndian.Uint16(frame[12:]) {
		case arp:
			askerMAC, asker := frame[6:12], frame[22:32]
			_, err := g.wire.Write(slices.Concat(askerMAC, neighbourMAC, frame[12:20], []byte{0, 2}, neighbourMAC, neighbour.AsSlice(), asker))
			check(t, err)
		case ipv4:
			if n != header+g.host.MTU || !bytes.HasPrefix(frame, neighbourMAC) {
				t.Errorf("got a frame of %d bytes for %x, want %d for %x", n, frame[:6], header+g.host.MTU, neighbourMAC)
			}
			g.sh(t, "killall ping")
			return
		}
	}
}

// servesItsScreen accepts a refusal only if it is one that a user can act on.
func servesItsScreen(t *testing.T, screener hypervisor.Screener) {
	for range 2 {
		conn, _, err := screener.DialScreen(patient(t))
		if isUnsupported(err) {
			return
		}
		check(t, err)
		defer conn.Close()
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		greeting := make([]byte, 12)
		if _, err := io.ReadFull(conn, greeting); err != nil || !bytes.HasPrefix(greeting, []byte("RFB 003.")) {
			t.Fatalf("the screen greets with %q, %v", greeting, err)
		}
	}
}

func (g *guest) photographsItsScreen(t *testing.T, photographer hypervisor.Photographer) {
	want := image.Rect(0, 0, g.spec.Hardware.Display.Width, g.spec.Hardware.Display.Height)
	for ctx := patient(t); ; time.Sleep(100 * time.Millisecond) {
		ppm, err := photographer.Photograph(ctx)
		check(t, errors.Join(err, ctx.Err()))
		frame, err := screen.ReadPPM(bytes.NewReader(ppm))
		if check(t, err); frame.Rect == want {
			return
		}
	}
}

func (g *guest) standsStill(t *testing.T, pauser hypervisor.Pauser) {
	check(t, pauser.Pause(patient(t)))
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if g.agent.Ping(brief) == nil {
		t.Error("a paused guest answers")
	}
	check(t, pauser.Resume(patient(t)))
	g.expect(t, "echo awake", "awake")
}

func (g *guest) survivesAReboot(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := g.sh(t, bootID)
	g.sh(t, "echo kept >/on-disk; sync; (sleep 0.3; reboot -f) >/dev/null 2>&1 &")
	select {
	case <-g.session.Done():
	case <-patient(t).Done():
		t.Fatal("the session outlived the reboot")
	}
	g.connect(t)
	if g.sh(t, bootID) == before {
		t.Error("the guest did not boot again")
	}
	g.expect(t, "cat /on-disk", "kept")
}

// endsCleanly waits for a machine that was powered off or killed.
func (g *guest) endsCleanly(t *testing.T) {
	t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- g.Wait() }()
	select {
	case err := <-ended:
		check(t, err)
	case <-patient(t).Done():
		t.Fatal("the machine does not end")
	}
	g.Kill()
	check(t, g.Wait())
	check(t, g.spec.Lock.Close())
	if hostfs.Held(g.spec.Lock.Name()) {
		t.Error("a process still holds the machine's lock")
	}
}
