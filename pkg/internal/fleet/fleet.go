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
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/store"
)

// serviceName names the system job of the endpoints, and their service.
const serviceName = "mirage-host"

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
		return nil, errdefs.New(errdefs.InvalidArgument, "NOMAD_ADDR is not set").WithHint("Set it to the address of a Nomad server, such as https://nomad.example:4646.")
	}
	client, err := nomad.NewClient(nomad.DefaultConfig())
	return &Fleet{home, client}, nomadError(err)
}

func nomadError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if refusal, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && refusal.StatusCode() == http.StatusForbidden {
		return errdefs.New(errdefs.Denied, "Nomad refused: %w", err).WithHint("Set NOMAD_TOKEN to a token with submit-job, read-job and read access to nodes. `mirage fleet init` also reads and writes the variable %s.", variablePath)
	}
	return errdefs.New(errdefs.Unavailable, "Nomad: %w", err).WithHint("Check NOMAD_ADDR, or unset it to use this host alone.")
}

func reading(ctx context.Context) *nomad.QueryOptions {
	return new(nomad.QueryOptions).WithContext(ctx)
}
func writing(ctx context.Context) *nomad.WriteOptions {
	return new(nomad.WriteOptions).WithContext(ctx)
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
func onEach[T any](hosts []Host, ask func(Host) (T, error)) ([]T, []error) {
	answers, errs := make([]T, len(hosts)), make([]error, len(hosts))
	var calls errgroup.Group
	calls.SetLimit(maxFanOut)
	for i, host := range hosts {
		calls.Go(func() error {
			answers[i], errs[i] = ask(host)
			return nil
		})
	}
	_ = calls.Wait()
	return answers, errs
}
