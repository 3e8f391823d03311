// Package clienttest gives a Go test a VM that goes away with it.
//
//	func TestInstall(t *testing.T) {
//		vm := clienttest.VM(t, api.RunArgs{Image: "debian:13"})
//		out, err := vm.Command(t.Context(), "apt-get", "--version").Output()
//		…
//	}
package clienttest

import (
	"errors"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
)

// VM returns a running VM that is destroyed when the test ends, even if its process is killed.
// It fails the test if there can be none. See [client.Client.TempVM] for args.
//
// The VM is on the server that [client.FromEnv] gives, or else on this machine.
func VM(t testing.TB, args api.RunArgs) *client.VM {
	t.Helper()
	c, err := client.Open(t.Context(), client.FromEnv())
	if err != nil {
		t.Fatal(explain(err))
	}
	t.Cleanup(func() { _ = c.Close() })

	vm, err := c.TempVM(t.Context(), args)
	if err != nil {
		t.Fatal(explain(err))
	}
	t.Cleanup(func() {
		if err := vm.Close(); err != nil {
			t.Error(explain(err))
		}
	})
	return vm.VM
}

func explain(err error) string {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return "mirage: " + known.Message + " [" + string(known.Code) + "]\n" + known.Hint
	}
	return "mirage: " + err.Error()
}
