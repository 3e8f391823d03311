package netstack

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/time/rate"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

// flows counts a guest's open flows, and ends those that new rules forbid.
type flows struct {
	gate *egress.Gate
	pace *rate.Limiter

	mu   sync.Mutex
	open map[egress.Protocol]map[*flow]struct{}
}

type flow struct {
	egress.Flow
	// byName says that the names which the guest claims are being checked.
	byName bool
	// abort ends the flow at once.
	abort context.CancelFunc
}

// add enters a flow unless there are too many. Enter it before checking it, so
// that no change of rules falls in between.
func (f *flows) add(added *flow, limit int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		f.open = map[egress.Protocol]map[*flow]struct{}{egress.TCP: {}, egress.UDP: {}}
	}
	if len(f.open[added.Protocol]) >= limit {
		f.gate.Refuse(added.Flow, fmt.Sprintf("the VM already has %d open flows of this protocol", limit))
		return false
	}
	f.open[added.Protocol][added] = struct{}{}
	return true
}

func (f *flows) remove(removed *flow) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.open[removed.Protocol], removed)
}

// check asks the gate about a new flow.
func (f *flows) check(checked *flow) (egress.Pass, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pass, err := f.gate.Check(checked.Flow)
	checked.byName = pass.ByName
	return pass, err
}

// claim asks the gate again, now that the guest has named a server.
func (f *flows) claim(claiming *flow, name string) (egress.Pass, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	claiming.Claim = name
	return f.gate.Check(claiming.Flow)
}

func (f *flows) recheck() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, open := range f.open {
		for flow := range open {
			if isNameServer(flow.Flow) {
				continue
			}
			pass, err := f.gate.Check(flow.Flow)
			if err == nil && pass.ByName && !flow.byName && flow.Protocol == egress.TCP {
				f.gate.Refuse(flow.Flow, "it was opened before the rules changed, so its server name is unknown")
				flow.abort()
			} else if err != nil {
				flow.abort()
			}
		}
	}
}

func isNameServer(flow egress.Flow) bool {
	return flow.To.Addr() == egress.GatewayAddr() && flow.To.Port() == portDNS
}
