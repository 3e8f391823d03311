//go:build linux

package qemu

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// armCore is one entry of an arm64 host's /proc/cpuinfo. Its vmx lets an x86 host run the test.
func armCore(number int, part string) string {
	return fmt.Sprintf("processor\t: %d\nBogoMIPS\t: 48.00\nFeatures\t: fp vmx\nCPU implementer\t: 0x41\n"+
		"CPU variant\t: 0x2\nCPU part\t: %s\nCPU revision\t: 0\n\n", number, part)
}

// hostWithCores has a core for each of the parts, which are also their capacities.
func hostWithCores(t *testing.T, parts ...string) hostFiles {
	files := map[string]string{}
	for i, part := range parts {
		files["/proc/cpuinfo"] += armCore(i, part)
		files[fmt.Sprintf("/sys/devices/system/cpu/cpu%d/cpu_capacity", i)] = part + "\n"
	}
	host := capableHost(t)
	addFiles(t, host, files)
	return host
}

func TestQEMUGetsOneKindOfCore(t *testing.T) {
	for name, c := range map[string]struct {
		parts   []string
		allowed string
		want    []int
	}{
		"all alike":      {parts: []string{"1024", "1024"}},
		"big and little": {parts: []string{"400", "400", "1024", "1024"}, want: []int{2, 3}},
		"one prime core": {parts: []string{"300", "800", "800", "1024"}, want: []int{1, 2}},
		"kept from a big core": {
			parts: []string{"400", "400", "1024", "1024"}, allowed: "00000000,0000000b", want: []int{3},
		},
		"kept from all big ones": {parts: []string{"400", "400", "1024", "1024"}, allowed: "3"},
	} {
		host := hostWithCores(t, c.parts...)
		addFiles(t, host, map[string]string{"/proc/self/status": "Name:\tx\nCpus_allowed:\t" + c.allowed + "\n"})
		p, _, err := plan(t, fakeDriver("kvm", host), hypervisor.Spec{Hardware: nativeGuest()})
		if err != nil || !slices.Equal(p.pinned, c.want) {
			t.Errorf("%s: got the cores %v, %v, want %v", name, p.pinned, err, c.want)
		}
	}
}

func TestAMemoryReturnsToItsKindOfCore(t *testing.T) {
	spec := hypervisor.Spec{Hardware: nativeGuest()}
	host := hostWithCores(t, "400", "1024")
	addFiles(t, host, map[string]string{"/proc/self/status": "Cpus_allowed:\t1\n"})
	_, saved, err := plan(t, fakeDriver("kvm", host), spec)
	must(t, err)

	must(t, os.Remove(host.path("/proc/self/status")))
	spec.Restore = &hypervisor.SavedMemory{Fingerprint: saved.Fingerprint}
	if p, _, err := plan(t, fakeDriver("kvm", host), spec); err != nil || !slices.Equal(p.pinned, []int{0}) {
		t.Errorf("got the cores %v, %v", p.pinned, err)
	}
}

// The QEMU here is a script that says where it may run.
func TestQEMUIsPinned(t *testing.T) {
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	ours := regexp.MustCompile(`Cpus_allowed_list:\s*(\d+)`).FindSubmatch(status)[1]
	big, err := strconv.Atoi(string(ours))
	must(t, err)
	host := capableHost(t)
	addFiles(t, host, map[string]string{
		"/proc/cpuinfo": armCore(big, "0xd0b") + armCore(big+1, "0xd05"),
		nativeQEMU: "#!/bin/sh\nwhile read -r key value; do\n" +
			"[ $key = Cpus_allowed_list: ] && echo \"on [$value]\" >&2\ndone </proc/self/status; exit 1\n",
	})
	d := fakeDriver("kvm", host)
	d.transport = config.TransportSerial
	hardware := nativeGuest()
	hardware.CPUs = 2
	_, err = d.Start(t.Context(), hypervisor.Spec{Hardware: hardware})
	if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("on [%d]", big)) {
		t.Errorf("got %v, want it on core %d", err, big)
	}
	found, err := d.Probe(t.Context(), hardware)
	if err != nil || !strings.Contains(strings.Join(found.Notices, " "), "2 CPUs share 1") {
		t.Errorf("got the notices %q, %v", found.Notices, err)
	}
}

func FuzzCPUInfo(f *testing.F) {
	f.Add(armCore(0, "0xd05") + armCore(1, "0xd0b"))
	f.Add("processor: -1\nflags: vmx")
	f.Fuzz(func(t *testing.T, cpuinfo string) {
		for _, c := range parseCores(strings.NewReader(cpuinfo)) {
			if c.number < 0 {
				t.Fatalf("accepted core %d", c.number)
			}
		}
	})
}
