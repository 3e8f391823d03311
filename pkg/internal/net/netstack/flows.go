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
	// limiter slows down the opening of new flows.
	limiter *rate.Limiter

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

// add lists a flow unless there are too many. Call it before check, so that recheck sees
// the flow if the rules change in between.
func (f *flows) add(added *flow, limit int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		f.open = map[egress.Protocol]map[*flow]struct{}{egress.TCP: {}, egress.UDP: {}}
	}
	if len(f.open[added.Protocol]) >= limit {
		reason := fmt.Sprintf("the VM already has %d open flows of this protocol", limit)
		f.gate.Refuse(added.Flow, reason)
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

// recheck ends the open flows that the gate's current rules forbid.
func (f *flows) recheck() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, open := range f.open {
		for flow := range open {
			if !f.stillAllowed(flow) {
				flow.abort()
			}
		}
	}
}

func (f *flows) stillAllowed(open *flow) bool {
	if isNameServer(open.Flow) {
		return true
	}
	pass, err := f.gate.Check(open.Flow)
	if err != nil {
		return false
	}
	if pass.ByName && !open.byName && open.Protocol == egress.TCP {
		f.gate.Refuse(open.Flow,
			"it was opened before the rules changed, so its server name is unknown")
		return false
	}
	return true
}

func isNameServer(flow egress.Flow) bool {
	return flow.To.Addr() == egress.GatewayAddr() && flow.To.Port() == portDNS
}
