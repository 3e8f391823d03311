package sftpserver_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/pkg/sftp"

	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/front/sftpserver"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// bridgeVariable makes this program the server of `sftp -D` and `scp -D`.
const bridgeVariable = "MIRAGE_TEST_SFTP_BRIDGE"

func TestMain(m *testing.M) {
	// The workers of a fuzz test need no VM, and could not each install a supervisor.
	if slices.Contains(os.Args, "-test.fuzzworker") {
		os.Exit(m.Run())
	}
	if os.Getenv(bridgeVariable) == "" {
		machinetest.Main(m)
	}
	if err := bridge(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func bridge() error {
	local, err := engine.New(engine.Options{})
	if err != nil {
		return err
	}
	defer local.Close()
	return sftpserver.Serve(context.Background(), local, "dev", "", struct {
		io.ReadCloser
		io.Writer
	}{os.Stdin, os.Stdout})
}

// world has the running VM dev, whose user's home is /root.
type world struct {
	t      *testing.T
	svc    *services.Services
	vm     *store.VM
	person op.Caller
}

func newWorld(t *testing.T) *world {
	svc := machinetest.New(t)
	w := &world{t: t, svc: svc, vm: machinetest.Running(t, svc, "dev")}
	w.sh("mkdir -p /etc /root; echo chief:x:0:0::/root:/bin/sh >/etc/passwd; echo crew:x:0: >/etc/group")
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	t.Cleanup(func() { local.Close() })
	w.person = local
	return w
}

func (w *world) sh(line string) string {
	w.t.Helper()
	return machinetest.Sh(w.t, w.svc, w.vm, line)
}

// serve returns the client's end of a session, and a function that waits for Serve's result.
func serve(ctx context.Context, caller op.Caller, user string) (net.Conn, func() error) {
	ours, theirs := net.Pipe()
	result := make(chan error, 1)
	go func() {
		defer theirs.Close()
		result <- sftpserver.Serve(ctx, caller, "dev", user, theirs)
	}()
	return ours, func() error { return <-result }
}

// connect returns a client. end closes it, and returns Serve's result.
func connect(t *testing.T, caller op.Caller) (client *sftp.Client, end func() error) {
	t.Helper()
	conn, result := serve(t.Context(), caller, "")
	client, err := sftp.NewClientPipe(conn, conn, sftp.UseFstat(true))
	if err != nil {
		t.Fatal(err, result())
	}
	return client, func() error {
		_ = client.Close()
		return result()
	}
}
