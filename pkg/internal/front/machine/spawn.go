package machine

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// spawn hands a claimed VM to a new supervisor. The caller still closes claim.
func (h *Host) spawn(ctx context.Context, v *store.VM, claim *os.File, launch control.Launch) (*control.Client, error) {
	if err := h.admit(ctx, v); err != nil {
		return nil, err
	}
	path, err := h.supervisor(ctx)
	if err != nil {
		return nil, err
	}
	sockets, err := h.Home.SocketDir()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(v.LogDir(), 0o700); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(vmlog.Path(v.LogDir(), vmlog.Supervisor), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// The guest still works with the agent that it has, and `info` says that it is older.
	if err := renewMacAgent(ctx, v); err != nil {
		_, _ = fmt.Fprintln(log, "The current agent could not be put in the guest:", err)
	}
	if err := v.CheckTurn(); err != nil {
		return nil, err
	}
	launch.Dir = v.Dir
	env := append(h.supervisorEnv(), control.AgentVariable+"="+agentFor(v.Config))
	env = append(env, h.driverEnv()...)
	return control.Spawn(ctx, control.Process{Path: path, Env: env, SocketDir: sockets, Claim: claim, Stderr: log}, launch)
}

// supervisor returns the path of a supervisor that can run VMs. On a Mac that
// takes a signature, which `go install` does not give.
func (h *Host) supervisor(ctx context.Context) (string, error) {
	path, err := programs.Supervisor()
	if err != nil || runtime.GOOS != "darwin" {
		return path, err
	}
	return codesign.Entitled(ctx, path, h.Home.SignedDir())
}

// supervisorEnv leaves out the tokens and keys that a front's environment may
// hold: a supervisor lives long, and next to a guest.
func (h *Host) supervisorEnv() []string {
	passed := []string{"PATH", "HOME", "USER", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !strings.HasPrefix(name, "MIRAGE_") && !slices.Contains(passed, strings.ToUpper(name))
	})
	env = append(env, h.proxyEnv()...)
	// The last value wins, and these are absolute.
	return append(env, "MIRAGE_HOME="+h.Home.Dir, "MIRAGE_CACHE="+h.Home.Cache, "MIRAGE_LOG_DIR="+h.Home.LogDir)
}
