// Package rig runs the real programs in bin/ for black-box tests. Every guest is
// emulated, except under `make test-kvm`. It has no network unless its test asks
// for one inside a network namespace of its own.
package rig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// commandTimeout ends a hung command early enough for the test to name it. The time-out of
// go test would end all tests, and leave their VMs running.
const commandTimeout = 10 * time.Minute

// eventuallyTimeout is how long Eventually waits.
const eventuallyTimeout = 2 * time.Minute

// Home is a state directory of one test. Its VMs end with the test.
type Home struct {
	Dir string
	// Env is added to the environment of every command.
	Env []string
	// Prefix, such as `ip netns exec NAME`, goes before every command.
	Prefix []string
	// Program is the path of another mirage than the one in bin/.
	Program string

	t testing.TB
}

// New returns an empty home that shares the download cache of all tests.
func New(t testing.TB) *Home {
	t.Helper()
	return At(t, filepath.Join(t.TempDir(), "home"))
}

// At is New in a chosen folder.
func At(t testing.TB, dir string) *Home {
	t.Helper()
	h := &Home{Dir: dir, t: t}
	h.Env = []string{
		"MIRAGE_CACHE=" + filepath.Join(CacheDir(), "mirage"),
		"MIRAGE_REGISTRY_MIRROR=" + emptyHub(),
		"DOCKER_CONFIG=" + h.Path("docker"),
	}
	Must(t, os.MkdirAll(dir, 0o700))
	t.Cleanup(h.cleanUp)
	h.Configure("")
	return h
}

// In returns the same home for use in a subtest. Failures go to that test, and a change of
// the copy's Env stays with it.
func (h *Home) In(t testing.TB) *Home {
	sub := *h
	sub.t = t
	sub.Env = slices.Clone(h.Env)
	return &sub
}

// Configure replaces config.toml. The default network stays none.
func (h *Home) Configure(toml string) {
	h.t.Helper()
	Must(h.t, os.WriteFile(h.Path("config.toml"), []byte("network = \"none\"\n"+toml), 0o600))
}

// Path returns the path of something in the home.
func (h *Home) Path(elements ...string) string {
	return filepath.Join(h.Dir, filepath.Join(elements...))
}

// Checkout returns the root of the repository, which a test runs somewhere under.
func Checkout() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// CacheDir returns the folder of the fixtures that are slow to make.
func CacheDir() string {
	return cmp.Or(os.Getenv("MIRAGE_TEST_CACHE"), filepath.Join(Checkout(), ".cache"))
}

// Bin returns the path of a program that `make build` has made.
func Bin(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Checkout(), "bin", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make build` first", err)
	}
	return path
}

// Command returns mirage with these arguments, not yet started.
func (h *Home) Command(args ...string) *exec.Cmd {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	h.t.Cleanup(cancel)
	program := cmp.Or(h.Program, Bin(h.t, "mirage"))
	words := slices.Concat(h.Prefix, []string{program}, args)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = h.Environ()
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Environ returns the whole environment of this home's commands.
func (h *Home) Environ() (env []string) {
	for _, entry := range os.Environ() {
		if !strings.HasPrefix(entry, "MIRAGE_") && !strings.HasPrefix(entry, "NOMAD_") {
			env = append(env, entry)
		}
	}
	env = append(env, h.Env...)
	return append(env, "MIRAGE_HOME="+h.Dir, "MIRAGE_ACCEL="+AccelSetting())
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Try runs mirage, whatever its exit status.
func (h *Home) Try(args ...string) Result {
	h.t.Helper()
	return h.Pipe(nil, args...)
}

// Pipe is Try with input.
func (h *Home) Pipe(stdin io.Reader, args ...string) Result {
	h.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := h.Command(args...)
	cmd.Stdin = stdin
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	var exited *exec.ExitError
	if err != nil && !errors.As(err, &exited) {
		h.t.Errorf("mirage %q: %v", args, err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Run runs mirage, which must succeed, and returns its stdout.
func (h *Home) Run(args ...string) string {
	h.t.Helper()
	result := h.Try(args...)
	if result.Code != 0 {
		h.t.Fatalf("mirage %q: exit %d\n%s%s", args, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Sh runs a shell line in a VM, and returns its output without the last newline.
func (h *Home) Sh(name, line string) string {
	h.t.Helper()
	return strings.TrimSuffix(h.Run("exec", name, "--", line), "\n")
}

// Refused runs mirage, which must fail with this error code, and returns its stderr.
func (h *Home) Refused(code string, args ...string) string {
	h.t.Helper()
	result := h.Try(args...)
	if result.Code == 0 || !strings.Contains(result.Stderr, "["+code+"]") {
		h.t.Fatalf("mirage %q: want %s, got exit %d\n%s%s", args, code, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stderr
}

// JSON runs mirage with --json, which must succeed, and decodes the result.
func JSON[T any](h *Home, args ...string) (value T) {
	h.t.Helper()
	output := h.Run(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(output), &value); err != nil {
		h.t.Fatalf("mirage %q: %v in %q", args, err, output)
	}
	return value
}

// VM is the part of `mirage info` that tests look at most.
type VM struct {
	Name, ID, State, Reason, Dir string
	Accelerator, Transport       string
	Restored                     bool
	Notices                      []string
	SupervisorPID                int    `json:"supervisor_pid"`
	LogPath                      string `json:"log_path"`
}

// Info describes one VM.
func (h *Home) Info(name string) VM {
	h.t.Helper()
	return JSON[VM](h, "info", name)
}

// VMs lists the VMs.
func (h *Home) VMs() []VM {
	h.t.Helper()
	return JSON[struct{ VMs []VM }](h, "ls").VMs
}

// Eventually waits for something that another process brings about.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(eventuallyTimeout)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(25 * time.Millisecond)
	}
}
