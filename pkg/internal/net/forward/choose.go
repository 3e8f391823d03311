package forward

import (
	"net"
	"slices"
	"strconv"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// freePortTries is above one, since a port that is free on 127.0.0.1 may be taken on ::1.
const freePortTries = 20

// Choose returns a forward for each spec, on a host port that is free now or that already leads
// there. Each spec has its address, its protocol and one guest port. existing are the VM's
// forwards, whose ports are not free although nothing listens on them while it is stopped.
func Choose(specs []Spec, existing []vm.Forward) ([]vm.Forward, error) {
	c := chooser{known: slices.Clone(existing)}
	defer c.release()
	chosen := make([]vm.Forward, len(specs))
	// Fixed ports go first, so that a free choice cannot take one of them.
	for _, isFixed := range []bool{true, false} {
		for i, spec := range specs {
			if (spec.Host.Len() == 1) != isFixed {
				continue
			}
			var err error
			if chosen[i], err = c.choose(spec); err != nil {
				return nil, err
			}
		}
	}
	return chosen, nil
}

// chooser keeps each port that it has chosen open, so that it cannot be chosen twice.
type chooser struct {
	known []vm.Forward
	held  []sockets
}

func (c *chooser) release() {
	for _, held := range c.held {
		held.close()
	}
}

func (c *chooser) choose(spec Spec) (chosen vm.Forward, err error) {
	if i := slices.IndexFunc(c.known, spec.Matches); i >= 0 {
		return c.known[i], nil
	}
	wanted := vm.Forward{Bind: spec.Bind, GuestPort: spec.Guest.First, UDP: spec.Protocol == api.UDP}
	tries := spec.Host.Len()
	if tries == 0 {
		tries = freePortTries
	}
	for try := range tries {
		if spec.Host.Len() > 0 {
			wanted.HostPort = spec.Host.First + try
		}
		chosen, err = c.take(wanted)
		if !errdefs.Is(err, api.CodeAlreadyExists) {
			return chosen, err
		}
	}
	if spec.Host.Len() > 1 {
		const format = "every port of %s is in use on the host"
		err = errdefs.New(api.CodeAlreadyExists, format, net.JoinHostPort(spec.Bind, spec.Host.String())).
			WithHint("Pick another range, or leave it out to get a free port.")
	}
	return vm.Forward{}, err
}

// take opens the host port of a forward, or any for 0.
func (c *chooser) take(wanted vm.Forward) (vm.Forward, error) {
	if err := c.checkUnused(wanted); err != nil {
		return vm.Forward{}, err
	}
	opened, err := listen(wanted)
	if err != nil {
		return vm.Forward{}, err
	}
	c.held = append(c.held, opened)
	wanted.HostPort = opened.port
	if err := c.checkUnused(wanted); err != nil {
		return vm.Forward{}, err
	}
	c.known = append(c.known, wanted)
	return wanted, nil
}

func (c *chooser) checkUnused(wanted vm.Forward) error {
	for _, other := range c.known {
		if other.Bind != wanted.Bind || other.HostPort != wanted.HostPort || other.UDP != wanted.UDP {
			continue
		}
		port := strconv.Itoa(other.HostPort) + other.Protocol().Suffix()
		const format = "host port %s already leads to port %d of this VM"
		return errdefs.New(api.CodeAlreadyExists, format, port, other.GuestPort).
			WithHint("Pick another host port, or remove that forward with `mirage forward NAME --rm %s` "+
				"(vm_forward with action: remove and host_port: %d).", port, other.HostPort)
	}
	return nil
}
