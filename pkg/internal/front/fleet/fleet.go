// Package fleet gives one front the use of many hosts. Nomad does membership,
// placement, queueing and failure detection; each host stays the authority on its
// own VMs, and runs every call through its own pipeline and profiles.
//
// A front has a Router, which finds the host for a call. Each host runs Serve, as
// a Nomad system job, and Hold once for each running VM, as that VM's allocation.
// Only fronts talk to Nomad, so a host needs no token.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// serviceName names the system job of the endpoints, and their service.
const serviceName = "mirage-host"

// timeouts bound every wait for another process, but for a call's own work and for room.
var timeouts = struct {
	// nomad is for one request to Nomad.
	nomad time.Duration
	// scheduling is for Nomad to place a job or say why not, and then to start its task.
	scheduling time.Duration
	// connect and handshake are for reaching a host, and survey for what all hosts are asked.
	connect, handshake, survey time.Duration
	// windDown is for a host to end a call that was cancelled.
	windDown time.Duration
	// A front pings while a call lasts, and each side gives the other up after its silence.
	ping, hostSilence, frontSilence time.Duration
}{
	nomad:        10 * time.Second,
	scheduling:   time.Minute,
	connect:      3 * time.Second,
	handshake:    5 * time.Second,
	survey:       30 * time.Second,
	windDown:     15 * time.Second,
	ping:         2 * time.Second,
	hostSilence:  15 * time.Second,
	frontSilence: 30 * time.Second,
}

// Fleet is a front's view of a fleet.
type Fleet struct {
	home  store.Home
	nomad *nomad.Client
}

// Configured reports whether calls go to a fleet. NOMAD_ADDR alone is not enough,
// since people set it for other work.
func Configured(home store.Home) bool {
	if os.Getenv("NOMAD_ADDR") == "" {
		return false
	}
	_, err := os.Stat(identityPath(home))
	return err == nil
}

// Open reaches Nomad by NOMAD_ADDR and its companions.
func Open(home store.Home) (*Fleet, error) {
	if os.Getenv("NOMAD_ADDR") == "" {
		return nil, errdefs.New(api.CodeInvalidArgument, "NOMAD_ADDR is not set").WithHint("Set it to the address of a Nomad server, such as https://nomad.example:4646.")
	}
	client, err := nomad.NewClient(nomad.DefaultConfig())
	return &Fleet{home, client}, nomadError(err)
}

func nomadError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errdefs.New(api.CodeUnavailable, "Nomad did not answer within %s", timeouts.nomad).
			WithHint("Check the server at NOMAD_ADDR, or unset that to use this host alone.")
	}
	if refusal, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && refusal.StatusCode() == http.StatusForbidden {
		return errdefs.New(api.CodeDenied, "Nomad refused: %w", err).WithHint("Set NOMAD_TOKEN to a token with submit-job, read-job and read access to nodes. `mirage fleet init` also reads and writes the variable %s.", variablePath)
	}
	return errdefs.New(api.CodeUnavailable, "Nomad: %w", err).WithHint("Check NOMAD_ADDR, or unset it to use this host alone.")
}

func reading(ctx context.Context) *nomad.QueryOptions {
	return new(nomad.QueryOptions).WithContext(forNomad(ctx))
}

func writing(ctx context.Context) *nomad.WriteOptions {
	return new(nomad.WriteOptions).WithContext(forNomad(ctx))
}

// forNomad gives one request its deadline, since Nomad's client has none.
func forNomad(ctx context.Context) context.Context {
	ctx, cancel := context.WithTimeout(ctx, timeouts.nomad)
	context.AfterFunc(ctx, cancel)
	return ctx
}

// Host is a machine whose endpoint is registered with Nomad.
type Host struct {
	Name, NodeID, Address string
}

// hosts returns the hosts in order of name.
func (f *Fleet) hosts(ctx context.Context) ([]Host, error) {
	services, _, err := f.nomad.Services().Get(serviceName, reading(ctx))
	var hosts []Host
	for _, service := range services {
		if len(service.Tags) > 0 {
			hosts = append(hosts, Host{service.Tags[0], service.NodeID, net.JoinHostPort(service.Address, strconv.Itoa(service.Port))})
		}
	}
	slices.SortFunc(hosts, func(a, b Host) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(hosts, func(a, b Host) bool { return a.NodeID == b.NodeID }), nomadError(err)
}

// maxFanOut bounds the connections of one call to all hosts.
const maxFanOut = 256

// onEach asks every host at once, so that one that is lost stalls no other.
func onEach[T any](ctx context.Context, hosts []Host, ask func(context.Context, Host) (T, error)) ([]T, []error) {
	answers, errs := make([]T, len(hosts)), make([]error, len(hosts))
	var calls errgroup.Group
	calls.SetLimit(maxFanOut)
	for i, host := range hosts {
		calls.Go(func() error {
			answers[i], errs[i] = askInTime(ctx, host, ask)
			return nil
		})
	}
	_ = calls.Wait()
	return answers, errs
}

// askInTime gives up on a host that answers pings but not the question, as one with a
// stalled disk does.
func askInTime[T any](ctx context.Context, host Host, ask func(context.Context, Host) (T, error)) (_ T, err error) {
	defer panics.Recover(&err)
	late := unreachable(host.Name, fmt.Errorf("it did not answer within %s", timeouts.survey))
	ctx, cancel := context.WithTimeoutCause(ctx, timeouts.survey, late)
	defer cancel()
	return ask(ctx, host)
}
