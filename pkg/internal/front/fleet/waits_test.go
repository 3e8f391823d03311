package fleet

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func shorten(t *testing.T, timeout *time.Duration) {
	before := *timeout
	*timeout = 50 * time.Millisecond
	t.Cleanup(func() { *timeout = before })
}

func expectError(t *testing.T, err error, code api.Code, text string) {
	t.Helper()
	if !errdefs.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Errorf("want %s with %q, got %v", code, text, err)
	}
}

// frontOf returns a front with an identity, and the identity of its hosts. Its Nomad is
// the handler.
func frontOf(t *testing.T, nomad http.HandlerFunc) (*Fleet, identity) {
	t.Helper()
	server := httptest.NewServer(nomad)
	t.Cleanup(server.Close)
	t.Setenv("NOMAD_ADDR", server.URL)
	home := store.Home{Dir: t.TempDir()}
	authority, err := ensureAuthority(home)
	rig.Must(t, err)
	own, err := authority.issueClient("ann", "", time.Hour)
	rig.Must(t, err)
	rig.Must(t, hostfs.WriteFile(identityPath(home), own))
	issued, err := authority.issueHost()
	rig.Must(t, err)
	hosts, err := parseIdentity(issued)
	rig.Must(t, err)
	f, err := Open(home)
	rig.Must(t, err)
	return f, hosts
}

// idleNomad takes each job, and schedules none.
func idleNomad(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("X-Nomad-Index", "1")
	w.Header().Set("X-Nomad-LastContact", "0")
	_, _ = io.WriteString(w, "null")
}

// listenAs returns a host on loopback, which gives each connection to serve.
func listenAs(t *testing.T, name string, serve func(net.Conn)) Host {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return Host{Name: name, Address: listener.Addr().String()}
}

func hostThat(t *testing.T, id identity, call op.CallerFunc) Host {
	t.Helper()
	return listenAs(t, "host", func(conn net.Conn) { rpc.Serve(t.Context(), tls.Server(conn, id.config()), call) })
}

func TestARequestToNomadHasADeadline(t *testing.T) {
	shorten(t, &timeouts.nomad)
	for _, beginsToAnswer := range []bool{false, true} {
		f, _ := frontOf(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if beginsToAnswer {
				w.Header().Set("X-Nomad-Index", "1")
				w.Header().Set("X-Nomad-LastContact", "0")
				_ = http.NewResponseController(w).Flush()
			}
			<-r.Context().Done()
		})
		_, err := f.listHosts(t.Context())
		expectError(t, err, api.CodeUnavailable, "Nomad did not answer")
		_, err = f.Place(t.Context(), Ticket{ID: vm.NewID()}, Preference{})
		expectError(t, err, api.CodeUnavailable, "Nomad did not answer")
	}
}

func TestAJobThatIsNeverScheduledFails(t *testing.T) {
	shorten(t, &timeouts.scheduling)
	f, _ := frontOf(t, idleNomad)
	_, err := f.Place(t.Context(), Ticket{ID: vm.NewID()}, Preference{})
	expectError(t, err, api.CodeUnavailable, "has not scheduled it")
}

func TestABookingWhoseTaskNeverStartsFails(t *testing.T) {
	shorten(t, &timeouts.scheduling)
	f, id := frontOf(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/allocations") {
			idleNomad(w, r)
			return
		}
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = io.WriteString(w, `[{"NodeID":"node"}]`)
	})
	host := hostThat(t, id, func(ctx context.Context, req op.Request) (op.Result, error) {
		b, err := newBookings(f.home, req)
		if err != nil {
			return op.Result{}, err
		}
		defer b.close()
		return op.Result{}, b.request(ctx, Ticket{ID: vm.NewID(), VM: "box"}, false)
	})
	_, err := f.remote(host).Call(t.Context(), op.Request{Op: api.VMStart.Name()})
	expectError(t, err, api.CodeUnavailable, "has not started its task")
}

func TestAFrontsFailureToBookRoomIsNotBlamedOnTheHost(t *testing.T) {
	f, id := frontOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	host := hostThat(t, id, func(ctx context.Context, req op.Request) (op.Result, error) {
		_, err := req.Ask(ctx, op.Encode(question{Room: &Ticket{ID: vm.NewID()}}))
		return op.Result{}, err
	})
	_, err := f.remote(host).Call(t.Context(), op.Request{Op: api.VMStart.Name()})
	expectError(t, err, api.CodeDenied, "Nomad refused")
	if strings.HasPrefix(err.Error(), "on "+host.Name) {
		t.Errorf("the error names the host: %v", err)
	}
}

func TestAHostThatOnlyAnswersPingsIsGivenUp(t *testing.T) {
	shorten(t, &timeouts.survey)
	shorten(t, &timeouts.windDown)
	f, id := frontOf(t, idleNomad)
	stuck := hostThat(t, id, func(context.Context, op.Request) (op.Result, error) {
		<-t.Context().Done()
		return op.Result{}, t.Context().Err()
	})
	_, errs := onEach(t.Context(), []Host{stuck, {}}, func(ctx context.Context, host Host) (op.Result, error) {
		if host.Name == "" {
			panic("a fault")
		}
		return f.remote(host).Call(ctx, op.Request{Op: api.VMList.Name()})
	})
	expectError(t, errs[0], api.CodeUnavailable, "unreachable")
	expectError(t, errs[1], api.CodeInternal, "a fault in Mirage")
}

func TestAHostOutlivesAPanic(t *testing.T) {
	f, id := frontOf(t, idleNomad)
	panicking := op.CallerFunc(func(context.Context, op.Request) (op.Result, error) { panic("a fault") })
	faulty := &connection{endpoint: endpoint{local: panicking}}
	host := hostThat(t, id, faulty.Call)
	for range 2 {
		_, err := f.remote(host).Call(t.Context(), op.Request{Op: api.VMList.Name()})
		expectError(t, err, api.CodeInternal, "a fault in Mirage")
	}
}

func TestAClaimHoldsUntilItsCallEnds(t *testing.T) {
	f, id := frontOf(t, idleNomad)
	local := op.CallerFunc(func(context.Context, op.Request) (op.Result, error) {
		return op.NewResult(api.ListResult{})
	})
	var hosts []Host
	for _, name := range []string{"a", "b", "c"} {
		host := endpoint{home: f.home, identity: id, local: local, claims: newClaims()}
		hosts = append(hosts, listenAs(t, name, func(conn net.Conn) { _ = host.serve(t.Context(), conn) }))
	}
	claim := func(hosts []Host, names ...string) (func(), error) {
		return (&routedCall{Fleet: f, hosts: hosts}).claim(t.Context(), names)
	}
	release, err := claim(hosts, "web-1", "web-2")
	rig.Must(t, err)

	// The second front cannot reach the first host.
	cutOff := append([]Host{listenAs(t, "a", func(conn net.Conn) { _ = conn.Close() })}, hosts[1:]...)
	for _, seen := range [][]Host{hosts, cutOff} {
		releaseSecond, err := claim(seen, "other", "WEB-2")
		releaseSecond()
		expectError(t, err, api.CodeAlreadyExists, "WEB-2")
	}
	release()
	release, err = claim(hosts, "other", "web-2")
	defer release()
	rig.Must(t, err)
}
