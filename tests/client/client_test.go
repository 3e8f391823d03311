// Package client_test uses pkg/client from another module, against an installed Mirage.
package client_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// sh runs a script in the checkout, with args as $1 and so on.
func sh(t *testing.T, script string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = rig.Checkout()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// install lays the programs of bin/ out under a prefix, and returns the folder that belongs on PATH.
func install(t *testing.T) string {
	built, prefix := t.TempDir(), t.TempDir()
	// The manual pages take a build of their own, and are of no use here.
	sh(t, `ln -s "$PWD"/bin/mirage* "$1"; mkdir "$1/man"; touch "$1/man/mirage.1"; scripts/install.sh "$1" "$2"`,
		built, prefix)
	return filepath.Join(prefix, "bin")
}

// buildSuite builds the client's examples and a user's tests as another module, with no network
// and no cgo.
func buildSuite(t *testing.T) string {
	dir := t.TempDir()
	sh(t, `checkout=$PWD
		cp pkg/client/example_test.go tests/client/testdata/user/*.go "$1"
		cd "$1"
		export GOPROXY=off GOWORK=off CGO_ENABLED=0
		go mod init example.com/client
		go mod edit -require github.com/mirage/mirage@v0.0.0 -replace "github.com/mirage/mirage=$checkout"
		go test -mod=mod -vet=off -c -o suite`, dir)
	return filepath.Join(dir, "suite")
}

// serve starts a server, and returns the variables that lead a sandboxed client to it.
func serve(home *rig.Home) []string {
	token := strings.TrimSpace(home.Run("mcp", "token", "ci", "--profile", "sandbox"))
	return []string{"MIRAGE_URL=" + home.Serve("serve", "--http", "0"), "MIRAGE_TOKEN=" + token}
}

func TestFromAnotherModule(t *testing.T) {
	bin, suite := install(t), buildSuite(t)
	home := rig.New(t)
	// Each run would leave a spare, which looks like a VM that was left behind.
	home.Configure("[spares]\nmax = 0\n")
	home.Program = filepath.Join(bin, "mirage")

	t.Run("local", func(t *testing.T) {
		home := home.In(t)
		env := append(home.Environ(), "PATH="+bin+":"+os.Getenv("PATH"))
		runSuite(t, suite, env, "^(Example|TestAFork)", "ExampleVM_FS", "TestAForkServesAPage")
		killSuite(t, home, suite, env)
		home.AwaitQuiet()
	})
	t.Run("on a server", func(t *testing.T) {
		home := home.In(t)
		// With no PATH, the suite cannot be using a Mirage of its own.
		env := serve(home)
		runSuite(t, suite, env, "^(ExampleVM_FS|TestATerminal)", "ExampleVM_FS", "TestATerminal")
		killSuite(t, home, suite, env)
	})
}

// runSuite runs the tests that match a pattern, and checks that some named ones were among them.
func runSuite(t *testing.T, suite string, env []string, pattern string, among ...string) {
	cmd := exec.CommandContext(t.Context(), suite, "-test.v", "-test.timeout=5m", "-test.run="+pattern)
	cmd.Env = env
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, name := range among {
		rig.Contains(t, string(output), "--- PASS: "+name)
	}
}

// killSuite kills a test that has a VM, with its process group and any mirage that it has started.
func killSuite(t *testing.T, home *rig.Home, suite string, env []string) {
	for _, withChild := range []bool{false, true} {
		cmd := exec.CommandContext(t.Context(), suite, "-test.run=TestUntilKilled")
		cmd.Env = env
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		_, err := cmd.StdinPipe()
		rig.Must(t, err)
		stdout, err := cmd.StdoutPipe()
		rig.Must(t, err)
		rig.Must(t, cmd.Start())
		name, err := bufio.NewReader(stdout).ReadString('\n')
		rig.Must(t, err)
		rig.Equal(t, "state", home.Info(strings.TrimSpace(name)).State, "running")

		children := slices.DeleteFunc(home.Processes(), func(p rig.Process) bool { return p.Parent != cmd.Process.Pid })
		if withChild {
			rig.Must(t, syscall.Kill(children[0].PID, syscall.SIGKILL))
		}
		rig.Must(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		_ = cmd.Wait() // it was killed

		// No mirage command runs meanwhile, since one would clear leftovers away.
		rig.Eventually(t, "the VM has gone", func() bool {
			isHypervisor := func(p rig.Process) bool { return strings.HasPrefix(p.Program, "qemu") }
			return !slices.ContainsFunc(home.Processes(), isHypervisor) && len(rig.Glob(t, home.Path("scratch", "*"))) == 0
		})
		if len(children) == 0 {
			return
		}
	}
}
