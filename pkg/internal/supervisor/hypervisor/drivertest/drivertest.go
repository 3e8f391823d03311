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
	"github.com/mirage/mirage/pkg/internal/sleep"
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
	must(t, err)
	second, err := s.newDriver().Probe(t.Context(), s.bootable.Hardware)
	must(t, err)
	if first.Driver == "" || first.Accelerator == "" || first.MTU < 1500 {
		t.Errorf("incomplete description of the host: %+v", first)
	}
	if first.Fingerprint == "" || first.Fingerprint != second.Fingerprint {
		t.Errorf("fingerprints %q and %q, want one that is stable", first.Fingerprint, second.Fingerprint)
	}
}

func (s suite) refusedStarts(t *testing.T) {
	spec := s.freshSpec(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.failToStart(cancelled, t, spec); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled start: %v", err)
	}
	spec.Disks[0].Path = filepath.Join(t.TempDir(), "missing.raw")
	if err := s.failToStart(t.Context(), t, spec); errors.Is(err, hypervisor.ErrRestore) {
		t.Errorf("a missing disk is reported as a fault of the saved memory: %v", err)
	}
}

// life takes one machine from its start to its power-off.
func (s suite) life(t *testing.T) {
	spec := s.freshSpec(t)
	spec.Hardware.CPUs = 2
	spec.Hardware.Display = vm.Display{Width: 800, Height: 600}
	spec.Cmdline += " mirage.display=1"
	g := s.start(t, spec)
	_, redirects := g.Machine.(hypervisor.Redirector)
	if g.probed.Overlays && !redirects {
		t.Error("the driver reads overlays, but its machine is no Redirector")
	}
	t.Run("hardware", g.hasItsHardware)
	t.Run("console", g.writesToItsConsole)
	t.Run("frames", g.exchangesFrames)
	if screener, ok := g.Machine.(hypervisor.ScreenDialer); ok {
		t.Run("screen", func(t *testing.T) { servesItsScreen(t, screener) })
	}
	if screenshotter, ok := g.Machine.(hypervisor.Screenshotter); ok {
		t.Run("screenshot", func(t *testing.T) { g.takesAScreenshot(t, screenshotter) })
	}
	if pinger, ok := g.Machine.(hypervisor.Pinger); ok {
		t.Run("ping", func(t *testing.T) { must(t, pinger.Ping(stepContext(t))) })
	}
	if pauser, ok := g.Machine.(hypervisor.Pauser); ok {
		t.Run("pause", func(t *testing.T) { g.standsStill(t, pauser) })
	}
	// A machine that can be saved reboots after a restore, which is the harder case.
	if !g.canSave() {
		t.Run("reboot", g.survivesAReboot)
	}
	t.Run("power-off", func(t *testing.T) {
		must(t, g.agent.Shutdown(stepContext(t)))
		// A guest may ignore the button, and this one may be gone already.
		_ = g.PowerButton(stepContext(t))
		g.endsCleanly(t)
	})
}

func (g *guest) hasItsHardware(t *testing.T) {
	g.expect(t, "nproc", strconv.Itoa(g.spec.Hardware.CPUs))
	g.expect(t, "cat /sys/class/net/eth0/address", g.spec.Identity.MAC)
	g.expect(t, "cat /sys/block/vda/ro /sys/block/vdb/ro | xargs", "0 1")
	total := g.sh(t, `awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo`)
	megabytes, err := strconv.Atoi(total)
	must(t, err)
	want := g.spec.Hardware.MemoryMB
	if megabytes > want || megabytes < want*2/3 {
		t.Errorf("the guest has %d MiB, want nearly %d", megabytes, want)
	}
}

func (g *guest) writesToItsConsole(t *testing.T) {
	g.sh(t, "echo words for the log >/dev/console")
	ctx := stepContext(t)
	for !g.console.contains("words for the log") {
		must(t, sleep.For(ctx, 10*time.Millisecond))
	}
}

// exchangesFrames plays the guest's only neighbour: it answers an ARP request,
// and then receives a packet of the largest size.
func (g *guest) exchangesFrames(t *testing.T) {
	const (
		ethernetHeader = 14
		pingHeaders    = 28 // those of IPv4 and ICMP
		typeARP        = 0x0806
		typeIPv4       = 0x0800
	)
	neighbour := netip.MustParseAddr("192.0.2.1")
	neighbourMAC := []byte{2, 0, 0, 0, 0, 1}
	network := &wire.Network{
		Address: netip.MustParsePrefix("192.0.2.2/24"),
		Gateway: neighbour,
		MTU:     g.probed.MTU,
	}
	must(t, g.agent.Setup(stepContext(t), wire.Setup{Network: network}))
	g.sh(t, "ping -c 60 -s "+strconv.Itoa(g.probed.MTU-pingHeaders)+" 192.0.2.1 >/dev/null 2>&1 &")

	must(t, g.cable.SetDeadline(time.Now().Add(stepTimeout)))
	frame := make([]byte, 1<<17)
	for {
		n, err := g.cable.Read(frame)
		must(t, err)
		switch binary.BigEndian.Uint16(frame[12:]) {
		case typeARP:
			_, err := g.cable.Write(arpReply(frame, neighbourMAC, neighbour))
			must(t, err)
		case typeIPv4:
			want := ethernetHeader + g.probed.MTU
			if n != want || !bytes.HasPrefix(frame, neighbourMAC) {
				t.Errorf("got a frame of %d bytes for %x, want %d for %x", n, frame[:6], want, neighbourMAC)
			}
			g.sh(t, "killall ping")
			return
		}
	}
}

// arpReply returns the frame that tells the sender of an ARP request that mac has the address.
func arpReply(request, mac []byte, address netip.Addr) []byte {
	askerMAC := request[6:12]
	typesAndSizes := request[12:20]
	askerAddresses := request[22:32]
	operationReply := []byte{0, 2}
	return slices.Concat(
		askerMAC, mac, typesAndSizes, operationReply, mac, address.AsSlice(), askerAddresses)
}

// servesItsScreen accepts a refusal only if it is one that a user can act on.
func servesItsScreen(t *testing.T, screener hypervisor.ScreenDialer) {
	for range 2 {
		conn, _, err := screener.DialScreen(stepContext(t))
		if isUnsupported(err) {
			return
		}
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(stepTimeout)))
		greeting := make([]byte, 12)
		_, err = io.ReadFull(conn, greeting)
		if err != nil || !bytes.HasPrefix(greeting, []byte("RFB 003.")) {
			t.Fatalf("the screen greets with %q, %v", greeting, err)
		}
	}
}

func (g *guest) takesAScreenshot(t *testing.T, screenshotter hypervisor.Screenshotter) {
	want := image.Rect(0, 0, g.spec.Hardware.Display.Width, g.spec.Hardware.Display.Height)
	ctx := stepContext(t)
	for {
		ppm, err := screenshotter.Screenshot(ctx)
		must(t, err)
		frame, err := screen.ReadPPM(bytes.NewReader(ppm))
		must(t, err)
		if frame.Rect == want {
			return
		}
		// The guest has yet to set the display's mode.
		must(t, sleep.For(ctx, 100*time.Millisecond))
	}
}

func (g *guest) standsStill(t *testing.T, pauser hypervisor.Pauser) {
	must(t, pauser.Pause(stepContext(t)))
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if g.agent.Ping(brief) == nil {
		t.Error("a paused guest answers")
	}
	must(t, pauser.Resume(stepContext(t)))
	g.expect(t, "echo awake", "awake")
}

func (g *guest) survivesAReboot(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := g.sh(t, bootID)
	g.sh(t, "echo kept >/on-disk; sync; (sleep 0.3; reboot -f) >/dev/null 2>&1 &")
	select {
	case <-g.session.Done():
	case <-stepContext(t).Done():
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
		must(t, err)
	case <-stepContext(t).Done():
		t.Fatal("the machine does not end")
	}
	g.Kill()
	must(t, g.Wait())
	must(t, g.spec.Lock.Close())
	if hostfs.Held(g.spec.Lock.Name()) {
		t.Error("a process still holds the machine's lock")
	}
}
