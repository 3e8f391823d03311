// Package viewer serves the page on which a person watches VMs and takes over
// their keyboard and pointer. The page loads nothing from elsewhere, and the
// server answers only on loopback, to requests that bear its token.
package viewer

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Backend is what a page may see and do. Each method refuses what the caller who
// asked for the page could not do itself.
type Backend interface {
	VMs(ctx context.Context) ([]VM, error)
	Snapshots(ctx context.Context, name string) ([]Snapshot, error)
	// LogDir returns the folder of a VM's logs.
	LogDir(ctx context.Context, name string) (string, error)
	// Thumbnail captures a screen once, and Watch opens it. Neither starts or wakes a
	// VM. askAgain says that a person wants the screen although that was refused before.
	Thumbnail(ctx context.Context, name string, view screen.View) (*image.RGBA, error)
	Watch(ctx context.Context, name string, askAgain bool) (Watch, error)
	// End withdraws the requests for approval that the page has made.
	End(ctx context.Context) error
}

// Watch is the open screen of one VM.
type Watch interface {
	screen.Screen
	// KeepWatching asks whether the page may go on watching.
	KeepWatching(ctx context.Context) error
	// TakeOver asks whether the page may also send input, and KeepControl whether it may
	// go on with that. The two are not called at the same time.
	TakeOver(ctx context.Context) error
	KeepControl(ctx context.Context) error
}

// VM is one entry in the page's list.
type VM struct {
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	State  api.State `json:"state"`
	Source string    `json:"source"`
	vm.Hardware
}

// Snapshot is one of a VM's snapshots.
type Snapshot struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Memory  bool      `json:"memory"`
}

var (
	//go:embed page/index.html
	markup string
	//go:embed page/style.css
	style string
	//go:embed page/screen.js
	screenScript string
	//go:embed page/app.js
	appScript string
)

const (
	thumbnailSize = 480
	logLines      = 500
)

type server struct{ backend Backend }

func newRoutes(backend Backend) http.Handler {
	s := server{backend}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", servePage)
	routes.HandleFunc("GET /vms", func(w http.ResponseWriter, r *http.Request) {
		vms, err := backend.VMs(r.Context())
		reply(w, vms, err)
	})
	routes.HandleFunc("GET /vms/{name}/snapshots", func(w http.ResponseWriter, r *http.Request) {
		snapshots, err := backend.Snapshots(r.Context(), r.PathValue("name"))
		reply(w, snapshots, err)
	})
	routes.HandleFunc("GET /vms/{name}/logs/{source}", s.serveLog)
	routes.HandleFunc("GET /vms/{name}/thumbnail", s.serveThumbnail)
	routes.HandleFunc("GET /vms/{name}/screen", s.serveScreen)
	return routes
}

// guard lets through only requests from the page itself that bear its token.
// It takes the token from the address rather than from a cookie, which a
// browser would also hand to every other server on loopback.
func guard(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		origin := r.Header.Get("Origin")
		switch {
		case !isLoopback(r.Host) || (origin != "" && origin != "http://"+r.Host):
			http.Error(w, "This page answers only to itself, on localhost.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(r.URL.Query().Get("token")), []byte(token)) != 1:
			http.Error(w, "This page needs its token. Run `mirage view` for the whole address.",
				http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isLoopback allows any port, so that the page works through an SSH tunnel.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return name == "localhost" || net.ParseIP(name).IsLoopback()
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	script := screenScript + appScript
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(
		"default-src 'none'; connect-src 'self'; img-src 'self' data:; "+
			"style-src %s; script-src %s; "+
			"frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
		hashSource(style), hashSource(script)))
	_, _ = io.WriteString(w, strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		"<script></script>", `<script type="module">`+script+"</script>").Replace(markup))
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

type logPage struct {
	Text   string `json:"text"`
	Cursor int64  `json:"cursor"`
}

func (s server) serveLog(w http.ResponseWriter, r *http.Request) {
	source := vmlog.Source(r.PathValue("source"))
	cursor, err := strconv.ParseInt(r.URL.Query().Get("cursor"), 10, 64)
	isLog := source == vmlog.Console || source == vmlog.Supervisor || source == vmlog.Network
	if err != nil || cursor < 0 || !isLog {
		fail(w, errdefs.New(api.CodeInvalidArgument, "there is no such log or cursor"))
		return
	}
	dir, err := s.backend.LogDir(r.Context(), r.PathValue("name"))
	if err != nil {
		fail(w, err)
		return
	}
	page, err := vmlog.Tail(dir, source, cursor, logLines)
	reply(w, logPage{vmlog.Plain(page.Text), page.Next}, err)
}

func (s server) serveThumbnail(w http.ResponseWriter, r *http.Request) {
	data, mime, err := s.thumbnail(r.Context(), r.PathValue("name"))
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", mime)
	_, _ = w.Write(data)
}

func (s server) thumbnail(ctx context.Context, name string) (data []byte, mime string, err error) {
	picture, err := s.backend.Thumbnail(ctx, name, screen.View{MaxSize: thumbnailSize})
	if err != nil {
		return nil, "", err
	}
	return screen.Encode(picture, 0)
}

func reply[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func fail(w http.ResponseWriter, err error) {
	problem := hint.Person().Error(err)
	status := http.StatusConflict
	switch problem.Code {
	case api.CodeInvalidArgument:
		status = http.StatusBadRequest
	case api.CodeNotFound:
		status = http.StatusNotFound
	case api.CodeDenied, api.CodeApprovalRequired:
		status = http.StatusForbidden
	default:
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(problem)
}
