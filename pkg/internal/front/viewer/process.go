package viewer

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Command is the hidden subcommand that must call Folder.Serve with its one argument.
const Command = "serve-viewer"

// idleTimeout is how long a viewer lasts with no page open.
const idleTimeout = 30 * time.Minute

const (
	format = 1
	// The descriptors that a viewer inherits.
	fdListener = 3
	fdLock     = 4
)

// record describes a viewer. Its process lives while it holds the lock beside
// the record, and ends when the record is deleted.
type record struct {
	Format  int    `json:"format"`
	Address string `json:"address"`
	Token   string `json:"token"`
	// Client started it. The viewer ends when the token of that call does.
	Client op.Client `json:"client"`
}

func (r record) url() string { return "http://" + r.Address + "/?token=" + r.Token }

// id tells this page from every other, and does not give its token away.
func (r record) id() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(r.Token))) }

// Folder holds the records of a home's viewers. There is one for each caller,
// because a page can do no more than the caller who asked for it.
type Folder struct {
	home store.Home
	dir  string
}

// In returns the viewers of a Mirage home.
func In(home store.Home) Folder { return Folder{home, home.ViewersDir()} }

func (f Folder) path(client op.Client) string {
	return filepath.Join(f.dir, fmt.Sprintf("%.8x.json", sha256.Sum256([]byte(client.Owner()))))
}

func (f Folder) lock(ctx context.Context) (*os.File, error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return nil, err
	}
	return hostfs.LockDir(ctx, f.dir)
}

// Ensure returns the address of the caller's viewer, token included. If none is
// running, or that one was started with another bearer token, it starts one that
// outlives this process.
func (f Folder) Ensure(ctx context.Context, client op.Client) (string, error) {
	if err := bearer.Recheck(f.home, client); err != nil {
		return "", err
	}
	folderLock, err := f.lock(ctx)
	if err != nil {
		return "", err
	}
	defer folderLock.Close()
	path := f.path(client)
	running, err := hostfs.ReadJSON[record](path, format)
	if err == nil && running.Client.Token == client.Token && hostfs.Held(path+".lock") {
		// Touching the record counts as use: see awaitEnd.
		return running.url(), os.Chtimes(path, time.Time{}, time.Now())
	}
	liveLock, err := retire(ctx, path)
	if err != nil {
		return "", err
	}
	defer liveLock.Close()
	return spawn(ctx, path, record{Format: format, Client: client}, liveLock)
}

// Stop ends the caller's viewer, and with it the token. A person at the CLI ends
// all of them.
func (f Folder) Stop(ctx context.Context, client op.Client) error {
	folderLock, err := f.lock(ctx)
	if err != nil {
		return err
	}
	defer folderLock.Close()
	records, err := fs.Glob(os.DirFS(f.dir), "*.json")
	if err != nil {
		return err
	}
	for _, name := range records {
		path := filepath.Join(f.dir, name)
		if client.Owner() != "" && path != f.path(client) {
			continue
		}
		liveLock, err := retire(ctx, path)
		if err != nil {
			return err
		}
		_ = liveLock.Close()
	}
	return nil
}

// retire ends the viewer of a record, if there is one, and returns its lock.
func retire(ctx context.Context, path string) (*os.File, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return hostfs.Lock(ctx, path+".lock")
}

// spawn starts a viewer. It opens the port itself, so the address works before the process is up.
func spawn(ctx context.Context, path string, started record, liveLock *os.File) (string, error) {
	cmd, err := programs.Self(Command, path)
	if err != nil {
		return "", err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return "", err
	}
	defer socket.Close()
	started.Address = listener.Addr().String()
	started.Token = rand.Text()
	if err := hostfs.WriteJSON(path, started); err != nil {
		return "", err
	}
	cmd.ExtraFiles = []*os.File{socket, liveLock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	go func() { _ = cmd.Wait() }()
	return started.url(), nil
}

// Serve is the process that Ensure starts. It returns when it has been idle for
// idleTimeout, its record is gone, or its caller's token has ended.
func (f Folder) Serve(
	ctx context.Context, path string, backendFor func(client op.Client, page string) Backend,
) error {
	self, err := hostfs.ReadJSON[record](path, format)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // it was stopped before it got here
	}
	if err != nil {
		return err
	}
	syscall.CloseOnExec(fdLock)
	socket := os.NewFile(fdListener, "listener")
	listener, err := net.FileListener(socket)
	if err := errors.Join(err, socket.Close()); err != nil {
		return err
	}
	var used atomic.Bool
	backend := backendFor(self.Client, self.id())
	routes := newRoutes(backend)
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          zap.NewStdLog(zap.L()),
		IdleTimeout:       time.Minute,
		Handler: guard(self.Token, panics.Handler(fail, func(w http.ResponseWriter, r *http.Request) {
			if err := bearer.Recheck(f.home, self.Client); err != nil {
				fail(w, err)
				return
			}
			used.Store(true)
			routes.ServeHTTP(w, r)
		})),
	}
	go func() {
		f.awaitEnd(ctx, path, self, &used)
		_ = server.Close()
	}()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return backend.End(context.WithoutCancel(ctx))
}

// awaitEnd returns when the viewer should end. Both a request and a touch of the record count
// as use. An open page is never idle, since it keeps asking for the list of VMs.
func (f Folder) awaitEnd(ctx context.Context, path string, self record, used *atomic.Bool) {
	lastRequest := time.Now()
	for ctx.Err() == nil {
		if used.Swap(false) {
			lastRequest = time.Now()
		}
		info, err := os.Stat(path)
		if err != nil || min(time.Since(lastRequest), time.Since(info.ModTime())) > idleTimeout {
			return
		}
		// Only a refusal ends it. Settings that cannot be read may yet be mended.
		if errdefs.Is(bearer.Recheck(f.home, self.Client), api.CodeDenied) {
			return
		}
		time.Sleep(500 * time.Millisecond)
	}
}
