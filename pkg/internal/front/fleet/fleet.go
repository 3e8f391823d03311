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

// timeouts bound every wait for another process, except those for a call's own work and for
// room on a host. It is a variable so that tests can shorten them.
var timeouts = struct {
	// nomad is for one request to Nomad.
	nomad time.Duration
	// scheduling is for Nomad to place a job or say why not, and then to start its task.
	scheduling time.Duration
	// connect and handshake are for reaching a host.
	connect, handshake time.Duration
	// survey is for one host's answer to a question that all hosts are asked.
	survey time.Duration
	// windDown is for a host to end a call that was cancelled.
	windDown time.Duration
	// ping is the interval of a front's pings during a call.
	ping time.Duration
	// hostSilence and frontSilence are how long that side may send nothing before the other
	// closes the connection.
	hostSilence, frontSilence time.Duration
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

// Open makes a client of Nomad from NOMAD_ADDR and Nomad's other environment variables.
func Open(home store.Home) (*Fleet, error) {
	if os.Getenv("NOMAD_ADDR") == "" {
		return nil, errdefs.New(api.CodeInvalidArgument, "NOMAD_ADDR is not set").
			WithHint("Set it to the address of a Nomad server, such as https://nomad.example:4646.")
	}
	client, err := nomad.NewClient(nomad.DefaultConfig())
	if err != nil {
		return nil, nomadError(err)
	}
	return &Fleet{home: home, nomad: client}, nil
}

// nomadError classifies an error of Nomad's client, and adds what to do about it.
func nomadError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errdefs.New(api.CodeUnavailable, "Nomad did not answer within %s", timeouts.nomad).
			WithHint("Check the server at NOMAD_ADDR, or unset that to use this host alone.")
	}
	refusal, ok := errors.AsType[nomad.UnexpectedResponseError](err)
	if ok && refusal.StatusCode() == http.StatusForbidden {
		return errdefs.New(api.CodeDenied, "Nomad refused: %w", err).
			WithHint("Set NOMAD_TOKEN to a token with submit-job, read-job and read access to nodes. "+
				"`mirage fleet init` also reads and writes the variable %s.", variablePath)
	}
	return errdefs.New(api.CodeUnavailable, "Nomad: %w", err).
		WithHint("Check NOMAD_ADDR, or unset it to use this host alone.")
}

func queryOptions(ctx context.Context) *nomad.QueryOptions {
	return new(nomad.QueryOptions).WithContext(withNomadTimeout(ctx))
}

func writeOptions(ctx context.Context) *nomad.WriteOptions {
	return new(nomad.WriteOptions).WithContext(withNomadTimeout(ctx))
}

// withNomadTimeout gives one request its deadline, since Nomad's client has none.
func withNomadTimeout(ctx context.Context) context.Context {
	ctx, cancel := context.WithTimeout(ctx, timeouts.nomad)
	context.AfterFunc(ctx, cancel)
	return ctx
}

// Host is a machine whose endpoint is registered with Nomad.
type Host struct {
	Name, NodeID, Address string
}

// listHosts asks Nomad for the hosts, and returns them in order of name.
func (f *Fleet) listHosts(ctx context.Context) ([]Host, error) {
	services, _, err := f.nomad.Services().Get(serviceName, queryOptions(ctx))
	if err != nil {
		return nil, nomadError(err)
	}
	var hosts []Host
	for _, service := range services {
		if len(service.Tags) == 0 {
			continue
		}
		hosts = append(hosts, Host{
			Name:    service.Tags[0], // endpointJob puts the node's name there
			NodeID:  service.NodeID,
			Address: net.JoinHostPort(service.Address, strconv.Itoa(service.Port)),
		})
	}
	slices.SortFunc(hosts, func(a, b Host) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(hosts, func(a, b Host) bool { return a.NodeID == b.NodeID }), nil
}

// maxFanOut bounds the connections of one call to all hosts.
const maxFanOut = 256

// onEach asks every host at once, so that one that is lost stalls no other. The answers and
// the errors are in the order of hosts.
func onEach[T any](ctx context.Context, hosts []Host, ask func(context.Context, Host) (T, error)) ([]T, []error) {
	answers := make([]T, len(hosts))
	errs := make([]error, len(hosts))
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
func askInTime[T any](
	ctx context.Context, host Host, ask func(context.Context, Host) (T, error),
) (_ T, err error) {
	defer panics.Recover(&err)
	late := unreachable(host.Name, fmt.Errorf("it did not answer within %s", timeouts.survey))
	ctx, cancel := context.WithTimeoutCause(ctx, timeouts.survey, late)
	defer cancel()
	return ask(ctx, host)
}
