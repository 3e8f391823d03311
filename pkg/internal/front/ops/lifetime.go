package ops

import (
	"cmp"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// newLifetime returns the lifetime of a new VM. It is worked out in run, since it depends
// on the terms that the gate has granted.
func newLifetime(c *Call, args api.LifetimeArgs) (store.Lifetime, error) {
	lifetime := store.Lifetime{
		TTLSeconds:  int(c.Grant.TTL.Seconds()),
		IdleSeconds: int(c.Settings.IdleTimeout.Seconds()),
	}
	err := applyLifetime(c, args, &lifetime)
	return lifetime, err
}

func applyLifetime(c *Call, args api.LifetimeArgs, lifetime *store.Lifetime) error {
	longest := int(c.Grant.TTL.Seconds())
	if args.TTLS != nil && longest > 0 && (*args.TTLS == 0 || *args.TTLS > longest) {
		return errdefs.New(api.CodeDenied, "your profile lets a VM live for at most %d s", longest).
			WithHint("Ask for a shorter --ttl (ttl_s), or leave it out.")
	}
	setIfGiven(&lifetime.TTLSeconds, args.TTLS)
	setIfGiven(&lifetime.IdleSeconds, args.IdleS)
	return nil
}

func expires(args api.LifetimeArgs) bool { return args.TTLS != nil && *args.TTLS > 0 }

// needLifetime adds to needs what these settings will have Mirage do to a VM by itself.
// deletion is what it takes to delete that VM.
func needLifetime(needs *op.Needs, args api.LifetimeArgs, deletion []api.Named) {
	if expires(args) {
		needs.Imply(deletion...)
	}
	if args.IdleS != nil && *args.IdleS > 0 {
		needs.Imply(api.VMSuspend)
	}
}

// restartTTL counts an existing VM's new time to live from now. before is the lifetime that
// the VM had. Under a profile's limit, no change may let it live longer.
func restartTTL(c *Call, r *store.Record, before store.Lifetime) error {
	lifetime := &r.Lifetime
	now := time.Now().UTC()
	// The wait for a first start begins again.
	if !lifetime.Unstarted.IsZero() {
		lifetime.Unstarted = now
		gained := lifetime.EndOfTTL().Sub(before.EndOfTTL())
		if c.Grant.TTL > 0 && gained > 0 {
			lifetime.Unstarted = now.Add(-gained)
		}
	}

	renewed := now.Add(time.Duration(lifetime.TTLSeconds) * time.Second)
	isLimited := c.Grant.TTL > 0 && !before.Expires.IsZero()
	switch {
	case isLimited && renewed.After(before.Expires):
		return errdefs.New(api.CodeDenied, "your profile does not let a VM's life be extended").
			WithHint("Carry on in a copy from `mirage clone` (vm_clone).")
	case lifetime.TTLSeconds > 0 && (isLimited || r.Status.State.Live()):
		lifetime.Expires = renewed
	default:
		lifetime.Expires = time.Time{}
	}
	return nil
}

// newLease returns a lease that has not begun, or the zero one if none is asked for.
func newLease(c *Call, args api.LeaseArgs) (store.Lease, error) {
	longest := int(c.Grant.TTL.Seconds())
	switch {
	case args.LeaseS == 0 && args.LeaseEnd != "":
		return store.Lease{}, errdefs.New(api.CodeInvalidArgument, "lease_end was given without lease_s").
			WithHint("Give both, or neither.")
	case args.LeaseS == 0:
		return store.Lease{}, nil
	case longest > 0 && args.LeaseS > longest:
		return store.Lease{}, errdefs.New(api.CodeDenied, "your profile lets a VM live for at most %d s", longest).
			WithHint("Ask for a shorter time.")
	}
	return store.Lease{Seconds: args.LeaseS, End: cmp.Or(args.LeaseEnd, api.LeaseDeletes)}, nil
}

// needLease is needLifetime for a lease.
func needLease(needs *op.Needs, args api.LeaseArgs, deletion []api.Named) {
	switch {
	case args.LeaseS == 0:
	case args.LeaseEnd == api.LeaseSuspends:
		needs.Imply(api.VMSuspend, api.VMStop)
	case args.LeaseEnd == api.LeaseStops:
		needs.Imply(api.VMStop)
	default:
		needs.Imply(deletion...)
	}
}
