//go:build linux

package qemu

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nltest"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

func TestTransportChoice(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		setting    config.Transport
		accel      string
		add        files
		remove     string
		ports      []uint32
		listErr    error
		want, why  string
		wantNotice bool
	}{
		"a quiet host":  {want: "vsock", why: "nothing listens"},
		"a listener":    {ports: []uint32{1234, 22}, want: "serial", why: "port 22"},
		"no vsock_diag": {listErr: syscall.ENOENT, want: "serial", why: "cannot be listed"},
		"a container":   {remove: firstNamespaceSign, want: "serial", why: "network namespace"},
		"no device":     {remove: vsockDevice, want: "serial", why: vsockDevice},
		"emulation":     {accel: "tcg", want: "serial", why: "emulated"},
		"an x86 VM":     {add: files{"/proc/cpuinfo": "flags: vmx hypervisor\n"}, want: "serial", why: "is a VM"},
		"an Arm VM": {
			add:  files{"/proc/device-tree/compatible": "linux,dummy-virt\x00"},
			want: "serial", why: "is a VM",
		},
		"a VM on a Mac": {
			add:  files{"/sys/class/dmi/id/product_name": "Apple Virtualization Generic Platform"},
			want: "serial", why: "is a VM",
		},
		"a laptop": {add: files{"/sys/class/dmi/id/sys_vendor": "Microsoft Corporation"}, want: "vsock"},
		"WSL": {
			add:  files{"/proc/sys/kernel/osrelease": "6.6.87.2-microsoft-standard-WSL2"},
			want: "serial", why: "WSL",
		},
		"serial": {setting: config.TransportSerial, want: "serial", why: "the setting"},
		"vsock, exposed": {
			setting: config.TransportVsock, ports: []uint32{22},
			want: "vsock", why: "although a guest could reach",
		},
		"vsock, no device": {setting: config.TransportVsock, remove: vsockDevice, want: "serial", wantNotice: true},
		"vsock, emulated":  {setting: config.TransportVsock, accel: "tcg", want: "serial", wantNotice: true},
	} {
		t.Run(name, func(t *testing.T) {
			host := capableHost(t)
			addFiles(t, host, c.add)
			if c.remove != "" {
				must(t, os.Remove(host.path(c.remove)))
			}
			d := fakeDriver(c.accel, host)
			d.transport = c.setting
			d.listeners = func() ([]uint32, error) {
				if c.accel == "tcg" {
					t.Error("an emulated guest has no need of the host's listeners")
				}
				return c.ports, c.listErr
			}
			found, err := d.Probe(t.Context(), nativeGuest())
			must(t, err)
			if found.Transport != c.want || !strings.Contains(found.TransportReason, c.why) {
				t.Errorf("got %s, because %s", found.Transport, found.TransportReason)
			}
			if strings.Contains(strings.Join(found.Notices, " "), "serial is used") != c.wantNotice {
				t.Errorf("got the notices %q", found.Notices)
			}
		})
	}
}

// plan returns what a start would do, without running QEMU.
func plan(t *testing.T, d driver, spec hypervisor.Spec) (platform, hypervisor.Report, error) {
	t.Helper()
	s, err := d.survey(spec.Hardware)
	must(t, err)
	p, err := d.choose(s, spec)
	if err != nil {
		return p, hypervisor.Report{}, err
	}
	report, err := s.report(p)
	must(t, err)
	return p, report, nil
}

func TestASavedMemoryKeepsItsTransport(t *testing.T) {
	host := capableHost(t)
	quiet, exposed := fakeDriver("kvm", host), fakeDriver("kvm", host)
	exposed.listeners = func() ([]uint32, error) { return []uint32{22}, nil }
	for name, c := range map[string]struct {
		before, after driver
		notice        string
	}{
		"vsock":  {quiet, exposed, "past the network rules"},
		"serial": {exposed, quiet, "until it restarts"},
	} {
		t.Run(name, func(t *testing.T) {
			spec := hypervisor.Spec{Hardware: nativeGuest()}
			_, saved, err := plan(t, c.before, spec)
			must(t, err)
			now, err := c.after.Probe(t.Context(), spec.Hardware)
			must(t, err)
			if !slices.Contains(now.OtherFingerprints, saved.Fingerprint) {
				t.Errorf("%s is not among %q", saved.Fingerprint, now.OtherFingerprints)
			}

			spec.Restore = &hypervisor.SavedMemory{Fingerprint: saved.Fingerprint}
			p, report, err := plan(t, c.after, spec)
			must(t, err)
			said := strings.Join(report.Notices, " ")
			if transportName(p.vsock) != name || report.Fingerprint != saved.Fingerprint ||
				!strings.Contains(said, c.notice) {
				t.Errorf("got %s and %+v", transportName(p.vsock), report)
			}

			spec.Restore.Disposable = true
			if _, _, err := plan(t, c.after, spec); !errors.Is(err, hypervisor.ErrRestore) {
				t.Errorf("a template with the old transport: %v", err)
			}
			if _, _, err := plan(t, c.before, spec); err != nil {
				t.Errorf("a template with the current transport: %v", err)
			}
		})
	}
}

// The first release took vsock wherever it could. This is the fingerprint that it stored.
func TestAMemoryOfTheFirstReleaseOpensOnAVM(t *testing.T) {
	host := capableHost(t)
	const cpuinfo = "processor\t: 0\nmodel name\t: X\nflags\t\t: vmx hypervisor\n\n"
	addFiles(t, host, map[string]string{"/proc/cpuinfo": cpuinfo})
	must(t, os.Chtimes(host.path(nativeQEMU), time.Time{}, time.Unix(1, 0)))
	qemuName := strings.TrimPrefix(nativeQEMU, "/bin/")
	sum := sha256.Sum256([]byte("2 true true  X\n vmx hypervisor\n" + qemuName + " 0 1000000000\n"))
	spec := hypervisor.Spec{Hardware: nativeGuest()}
	spec.Restore = &hypervisor.SavedMemory{Fingerprint: fmt.Sprintf("qemu-kvm-%x", sum[:8])}
	if p, _, err := plan(t, fakeDriver("kvm", host), spec); err != nil || !p.vsock {
		t.Errorf("got vsock %t, %v", p.vsock, err)
	}

	must(t, os.Remove(host.path(vsockDevice)))
	if _, _, err := plan(t, fakeDriver("kvm", host), spec); !errors.Is(err, hypervisor.ErrRestore) {
		t.Errorf("without the device: %v", err)
	}
}

// listenersFrom asks a made-up kernel, which gives these replies.
func listenersFrom(t testing.TB, replies ...[]byte) ([]uint32, error) {
	conn := nltest.Dial(func(requests []netlink.Message) ([]netlink.Message, error) {
		if len(requests) == 0 {
			return nil, nil
		}
		want := binary.NativeEndian.AppendUint32([]byte{unix.AF_VSOCK, 0, 0, 0}, 1<<unix.BPF_TCP_LISTEN)
		want = append(want, make([]byte, 16)...)
		if requests[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY || !bytes.Equal(requests[0].Data, want) {
			t.Errorf("the request is %+v", requests[0])
		}
		var messages []netlink.Message
		for _, data := range replies {
			messages = append(messages, netlink.Message{Header: requests[0].Header, Data: data})
			messages[len(messages)-1].Header.Flags = 0
		}
		return messages, nil
	})
	defer conn.Close()
	return vsockListeners(conn)
}

func listenerOn(port uint32) []byte {
	data := []byte{unix.AF_VSOCK, unix.SOCK_STREAM, unix.BPF_TCP_LISTEN, 0}
	data = binary.NativeEndian.AppendUint32(data, unix.VMADDR_CID_ANY)
	data = binary.NativeEndian.AppendUint32(data, port)
	return append(data, make([]byte, 20)...)
}

func TestVsockListeners(t *testing.T) {
	ports, err := listenersFrom(t, listenerOn(22), listenerOn(70000))
	if err != nil || !slices.Equal(ports, []uint32{22, 70000}) {
		t.Errorf("got %v, %v", ports, err)
	}
	refusing := nltest.Dial(func(requests []netlink.Message) ([]netlink.Message, error) {
		requests[0].Header.Flags = 0 // in an error, these bits mean something else
		return nltest.Error(int(syscall.ENOENT), requests)
	})
	defer refusing.Close()
	if _, err := vsockListeners(refusing); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("a kernel without vsock_diag: %v", err)
	}
}

func FuzzVsockListeners(f *testing.F) {
	f.Add(listenerOn(22))
	f.Add(listenerOn(22)[:8])
	f.Fuzz(func(t *testing.T, reply []byte) {
		if ports, err := listenersFrom(t, reply); err == nil && len(ports) != 1 {
			t.Fatalf("a reply was taken for %d listeners", len(ports))
		}
	})
}
