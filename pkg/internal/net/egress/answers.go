package egress

import (
	"hash/crc32"
	"net/netip"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// answers is what the guest was told, oldest first. Programs keep addresses for
// longer than they are told to, so an answer lasts until others push it out.
type answers struct {
	mu   sync.Mutex
	list []vm.Answer
}

func (a *answers) add(answer vm.Answer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.push(answer)
}

func (a *answers) push(answer vm.Answer) {
	a.list = slices.DeleteFunc(a.list, func(old vm.Answer) bool {
		return old.Addr == answer.Addr && old.Name == answer.Name
	})
	if len(a.list) == maxAnswers {
		a.list = slices.Delete(a.list, 0, 1)
	}
	a.list = append(a.list, answer)
}

// addStandIn gives name an address of its own in 198.19.0.0/16.
func (a *answers) addStandIn(name string, targets []netip.Addr) netip.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Start from a hash, so that a name usually gets the same address. A free one is certain,
	// since there are fewer answers than addresses.
	for n := uint16(crc32.ChecksumIEEE([]byte(name))); ; n++ {
		addr := netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)})
		conflicts := func(old vm.Answer) bool { return old.Addr == addr && old.Name != name }
		if !slices.ContainsFunc(a.list, conflicts) {
			a.push(vm.Answer{Name: name, Addr: addr, StandIn: true, Targets: targets})
			return addr
		}
	}
}

// find returns the names of an address, newest first, and where it leads.
func (a *answers) find(addr netip.Addr) (names []string, targets []netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, answer := range slices.Backward(a.list) {
		if answer.Addr != addr {
			continue
		}
		if !answer.StandIn {
			names = append(names, answer.Name)
			continue
		}
		// A stand-in counts only if no newer answer has the address as a real one.
		if len(names) == 0 {
			return []string{answer.Name}, answer.Targets
		}
	}
	return names, []netip.Addr{addr}
}
