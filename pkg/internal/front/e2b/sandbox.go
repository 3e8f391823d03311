package e2b

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/e2b/process"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
)

// This file has the requests that are for one sandbox, and not for the control API.

const (
	sandboxIDHeader    = "E2b-Sandbox-Id"
	sandboxPortHeader  = "E2b-Sandbox-Port"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"
	envdPort           = 49983
)

// target is the port of a sandbox that a request is for.
type target struct {
	id   string
	port int
}

// parsePortHost reads a host name of the form PORT-ID.DOMAIN.
func parsePortHost(host string) (target, bool) {
	label, _, hasDomain := strings.Cut(strings.ToLower(host), ".")
	port, id, _ := strings.Cut(label, "-")
	number, err := strconv.ParseUint(port, 10, 16)
	return target{id: id, port: int(number)}, hasDomain && err == nil && len(id) == idLength
}

func isForPortHost(r *http.Request) bool {
	_, ok := parsePortHost(r.Host)
	return ok
}

func namesSandbox(r *http.Request) bool { return r.Header.Get(sandboxIDHeader) != "" }

// targetOf returns port 0 for a header that is no port.
func targetOf(r *http.Request) target {
	if named, ok := parsePortHost(r.Host); ok {
		return named
	}
	port, err := strconv.ParseUint(cmp.Or(r.Header.Get(sandboxPortHeader), strconv.Itoa(envdPort)), 10, 16)
	if err != nil {
		port = 0
	}
	return target{id: r.Header.Get(sandboxIDHeader), port: int(port)}
}

func (s *Server) serveSandbox(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard) {
	to := targetOf(r)
	if r.URL.Path == process.StreamInputPath {
		// Before an error went out, net/http would read on in a body whose client waits for the answer.
		w.Header().Set("Connection", "close")
	}
	record, found, err := s.sandboxes.read(to.id)
	switch {
	case err != nil:
		guard.Refuse(err)
	case !found:
		writeNotRunning(w, errNoSandbox(to.id))
	case to.port != envdPort:
		s.servePort(w, r, guard, record, to.port)
	case isSameSecret(r.Header.Get(accessTokenHeader), record.AccessToken):
		s.serveEnvd(w, r, guard, record)
	case isSignedURL(r):
		s.serveSignedURL(w, r, guard)
	default:
		guard.Refuse(errdefs.New(api.CodeDenied, "the sandbox's access token is missing or wrong").
			WithHint("Connect to the sandbox again."))
	}
}

func isSameSecret(given, known string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(known)) == 1
}

// serveEnvd answers a request that has shown the sandbox's access token, or a signature made with it.
func (s *Server) serveEnvd(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard, record sandbox) {
	if !s.checkOwner(guard, record) || !guard.CheckRate(record.Client) {
		return
	}
	held := guard.Receive(record.Client)
	defer held.Release()
	if isStreamedUpload(r) {
		// To close a body is to read the rest of it, which must not hold back the answer.
		r.Body = io.NopCloser(guard.Upload())
	} else {
		if !guard.ReadBody(held) {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(held.Text()))
	}
	if !guard.Admit(held, true) {
		return
	}
	if r.URL.Path == "/health" {
		s.serveHealth(w, r, record)
		return
	}
	if !s.ensureRunning(w, r, record) {
		return
	}
	user, _, _ := r.BasicAuth()
	s.envd.ServeHTTP(w, envd.ForSandbox(r, envd.Sandbox{
		VM:     record.VM,
		Caller: s.engineOf(record),
		User:   cmp.Or(r.URL.Query().Get("username"), user),
	}))
}

// isStreamedUpload reports whether a request's body may be of any size, and so is not held in memory.
func isStreamedUpload(r *http.Request) bool {
	return r.URL.Path == filesPath || r.URL.Path == process.StreamInputPath
}

// checkOwner refuses the request if the token of the sandbox's owner has expired or been revoked.
func (s *Server) checkOwner(guard *httpserver.Guard, record sandbox) bool {
	if err := bearer.Recheck(s.home, record.Client); err != nil {
		guard.Refuse(err)
		return false
	}
	return true
}

// serveHealth always asks the engine, and resumes nothing.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request, record sandbox) {
	seen, err := s.observe(r.Context(), record)
	switch {
	case err != nil:
		writeNotRunning(w, err)
	case seen.state() == paused:
		writeNotRunning(w, errPaused())
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

// ensureRunning answers the request unless the sandbox runs, or resumes by itself. Mirage's
// operations would wake any suspended VM.
func (s *Server) ensureRunning(w http.ResponseWriter, r *http.Request, record sandbox) bool {
	if time.Now().Before(record.EndAt) {
		return true
	}
	err := s.wake(r.Context(), record.ID)
	if err != nil {
		writeNotRunning(w, err)
	}
	return err == nil
}

func errPaused() error {
	return errdefs.New(api.CodeWrongState, "the sandbox is paused").WithHint("Connect to it to resume it.")
}

// writeNotRunning uses the status at which the SDKs know that a sandbox has ended or is paused.
// Any other failure keeps its own.
func writeNotRunning(w http.ResponseWriter, err error) {
	status := envd.Status(err)
	if status == http.StatusNotFound || status == http.StatusConflict {
		status = http.StatusBadGateway
	}
	envd.WriteError(w, status, err)
}
