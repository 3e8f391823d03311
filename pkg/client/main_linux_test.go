package client_test

import (
	"context"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/pkg/front"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rest"
	"github.com/mirage/mirage/pkg/internal/front/worker"
	"github.com/mirage/mirage/tests/rig"
)

// TestMain lets this program play mirage too, with its VMs on the fake driver.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && (os.Args[1] == "serve" || os.Args[1] == worker.Command) {
		os.Exit(front.Main())
	}
	machinetest.Main(m)
}

// local returns the client of a child process, in an empty home.
func local(t *testing.T) *client.Client {
	machinetest.New(t)
	return open(t, client.Options{Program: self(t)})
}

func self(t *testing.T) string {
	program, err := os.Executable()
	rig.Must(t, err)
	return program
}

// remote returns the client of an HTTP/1 server, in an empty home. A call becomes a job after detachAfter.
func remote(t *testing.T, detachAfter time.Duration) *client.Client {
	home := machinetest.New(t).Home
	calls, err := engine.New(engine.Options{DetachAfter: detachAfter})
	rig.Must(t, err)
	t.Cleanup(calls.Close)
	caller := op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		// With the real limit these never become jobs, and with streams they do not here.
		if strings.HasPrefix(req.Op, "job_") && req.Streams == nil {
			req.Streams = &op.Streams{}
		}
		return calls.Call(ctx, req)
	})
	routes := rest.New(rest.Options{
		Home:       home,
		Caller:     caller,
		Load:       load.NewTracker(load.DefaultLimits()),
		Operations: engine.Catalog(home),
		Toolsets:   mcpserver.AllToolsets(),
	})
	server := httptest.NewServer(routes.Handler(op.Client{Name: "test"}))
	t.Cleanup(server.Close)
	return open(t, client.Options{URL: server.URL})
}

func bothWays(t *testing.T, test func(*testing.T, *client.Client)) {
	t.Run("local", func(t *testing.T) { test(t, local(t)) })
	t.Run("remote", func(t *testing.T) { test(t, remote(t, time.Hour)) })
}

func tempVM(t *testing.T, c *client.Client) *client.VM {
	t.Helper()
	vm, err := c.TempVM(t.Context(), api.RunArgs{})
	rig.Must(t, err)
	t.Cleanup(func() { _ = vm.Close() }) // the test may have closed the client
	return vm.VM
}

func call[Args, Result any](t *testing.T, c *client.Client, op api.Operation[Args, Result], args Args) Result {
	t.Helper()
	result, err := client.Call(t.Context(), c, op, args)
	rig.Must(t, err)
	return result
}

func sh(t *testing.T, vm *client.VM, line string) string {
	t.Helper()
	output, err := vm.Command(t.Context(), "sh", "-c", line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

func exists(ctx context.Context, vm *client.VM) bool {
	_, err := client.Call(ctx, vm.Client, api.VMInfo, api.InfoArgs{Name: vm.Name})
	return codeOf(err) != api.CodeNotFound
}
