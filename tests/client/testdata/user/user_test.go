// These tests are those of a project that uses Mirage. tests/client builds them as a module of their own.
package client_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/pkg/client/clienttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The source of the fork has no shell, nor any other program.
func TestAForkServesAPage(t *testing.T) {
	ctx := t.Context()
	original := clienttest.VM(t, api.RunArgs{})
	must(t, original.WriteFile(ctx, "/www/index.html", strings.NewReader("hello"), 0))
	must(t, original.Command(ctx, "httpd", "-p", "8000", "-h", "/www").Run())
	must(t, original.Command(ctx, "rm", "-r", "/usr/bin").Run())

	fork := clienttest.VM(t, api.RunArgs{Image: original.Name})
	if exit, ok := fork.Command(ctx, "sh").Run().(*client.ExitError); !ok || exit.ExitCode() != 127 {
		t.Fatalf("the fork has a shell: %v", exit)
	}
	forward, err := client.Call(ctx, fork.Client, api.VMForward, api.ForwardArgs{Name: fork.Name, GuestPort: 8000})
	must(t, err)
	response, err := http.Get("http://" + forward.Address)
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if string(page) != "hello" {
		t.Fatalf("got %q, %v", page, err)
	}
}

func TestATerminal(t *testing.T) {
	const script = `stty size; until [ "$(stty size)" = "50 90" ]; do sleep 0.1; done`
	cmd := clienttest.VM(t, api.RunArgs{}).Command(t.Context(), "sh", "-c", script)
	cmd.Terminal = &api.TerminalSize{Rows: 30, Columns: 100}
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "30 100\r\n" {
		t.Fatalf("got %q, %v", line, err)
	}
	must(t, cmd.Resize(api.TerminalSize{Rows: 50, Columns: 90}))
	must(t, cmd.Wait())
}

// TestUntilKilled names its VM, and then waits for the end of its input.
func TestUntilKilled(t *testing.T) {
	vm := clienttest.VM(t, api.RunArgs{})
	info, err := client.Call(t.Context(), vm.Client, api.VMInfo, api.InfoArgs{Name: vm.Name})
	must(t, err)
	if !info.Restored {
		t.Fatal("the VM did not start warm")
	}
	fmt.Println(vm.Name)
	_, _ = io.Copy(io.Discard, os.Stdin)
}
