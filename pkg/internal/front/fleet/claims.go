package fleet

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// A host knows only its own VMs, so two calls could give one name to VMs on two hosts. To
// prevent that, a front claims a name for as long as its call lasts, and only then looks
// whether the name is free. A claim is a call that stays open, so it ends with its front.

const (
	claimCall = "fleet_claim"
	// arbiters is how many hosts take each claim: the first that answer, in order of name.
	// With two, fronts still meet at one of them when a host comes or goes.
	arbiters = 2
	// maxNewNames is above what any operation allows.
	maxNewNames = 1000
)

// newNames returns the names that the call gives to VMs.
func (c *routedCall) newNames() []string {
	return slices.DeleteFunc(slices.Clone(c.view.NewNames), func(name string) bool { return name == "" })
}

// claim keeps the names from other calls until release is called, which it must be even
// after an error.
func (c *routedCall) claim(ctx context.Context, names []string) (release func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var open sync.WaitGroup
	release = func() {
		cancel()
		open.Wait()
	}
	taken := 0
	for _, host := range c.hosts {
		err := c.claimOn(ctx, host, names, &open)
		if errdefs.Is(err, api.CodeAlreadyExists) {
			return release, err
		}
		if err != nil {
			continue // if the call needs this host, it reports the failure itself
		}
		taken++
		if taken == arbiters {
			break
		}
	}
	return release, c.checkFree(ctx, names...)
}

// claimOn returns once a host has taken the claim or failed to. A claim that was taken lasts
// until ctx ends, and counts in open until the host has dropped it.
func (c *routedCall) claimOn(ctx context.Context, host Host, names []string, open *sync.WaitGroup) error {
	// There is room for both the sign that the host has taken it, and the call's later end.
	outcome := make(chan error, 2)
	request := op.Request{
		Op:      claimCall,
		Args:    op.Encode(names),
		Client:  c.req.Client,
		Streams: &op.Streams{Begins: sync.OnceFunc(func() { outcome <- nil })},
	}
	open.Go(func() {
		outcome <- panics.Catch(func() error {
			_, err := c.remote(host).Call(ctx, request)
			return err
		})
	})
	return <-outcome
}

func (c *routedCall) checkFree(ctx context.Context, names ...string) error {
	all, err := c.list(ctx, api.ListArgs{})
	// A name that is taken is reported even if the list is incomplete.
	for _, name := range names {
		if taken := matchingVMs(all, name); len(taken) > 0 {
			const format = "the VM %q exists already, on %s"
			return errdefs.New(api.CodeAlreadyExists, format, taken[0].Name, taken[0].Host)
		}
	}
	return err
}

// claims are the names that fronts hold on this host.
type claims struct {
	mu   sync.Mutex
	held map[string]bool
}

func newClaims() *claims { return &claims{held: map[string]bool{}} }

// hold handles a call of claimCall.
func (c *claims) hold(ctx context.Context, req op.Request) error {
	var names []string
	if json.Unmarshal(req.Args, &names) != nil || len(names) > maxNewNames || req.Streams == nil {
		return errdefs.New(api.CodeInvalidArgument, "a claim needs streams and at most %d names", maxNewNames)
	}
	if err := c.take(names); err != nil {
		return err
	}
	defer c.drop(names)
	req.Streams.Begins()
	<-ctx.Done()
	return ctx.Err()
}

func (c *claims) take(names []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if c.held[strings.ToLower(name)] {
			return errdefs.New(api.CodeAlreadyExists, "another call is making a VM called %.80q", name).
				WithHint("Pick another name, or see how that call ends with `mirage ls` (vm_list).")
		}
	}
	for _, name := range names {
		c.held[strings.ToLower(name)] = true
	}
	return nil
}

func (c *claims) drop(names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		delete(c.held, strings.ToLower(name))
	}
}
