// Package macinstaller installs macOS in a process of its own: a mirage-supervisor,
// which is signed for it, and whose end makes the framework let go of the disk.
// The request is one JSON value on its stdin, and closing that cancels it. The
// answers are JSON values on its stdout.
package macinstaller

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Argument makes mirage-supervisor call Serve.
const Argument = "install-macos"

// cancelGrace is how long a cancelled installer may take to clean up.
const cancelGrace = 10 * time.Second

// request asks for the address of the latest image when Install is nil.
type request struct {
	Install *hypervisor.Installation `json:"install,omitempty"`
}

// answer is progress, or else the last word.
type answer struct {
	Progress  *progress.Event      `json:"progress,omitempty"`
	Error     *api.Error           `json:"error,omitempty"`
	URL       string               `json:"url,omitempty"`
	Installed hypervisor.Installed `json:"installed,omitzero"`
}

// Process is the path of an entitled mirage-supervisor.
type Process string

var _ hypervisor.Installer = Process("")

// LatestImage returns the address of the newest restore image for this host.
func (p Process) LatestImage(ctx context.Context) (string, error) {
	last, err := p.ask(ctx, request{})
	return last.URL, err
}

// Install returns once the installer's process has ended.
func (p Process) Install(ctx context.Context, job hypervisor.Installation) (hypervisor.Installed, error) {
	last, err := p.ask(ctx, request{Install: &job})
	return last.Installed, err
}

func (p Process) ask(ctx context.Context, req request) (answer, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, string(p), Argument)
	cmd.Stderr, cmd.WaitDelay = &stderr, cancelGrace
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return answer{}, err
	}
	cmd.Cancel = stdin.Close
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return answer{}, err
	}
	if err := cmd.Start(); err != nil {
		return answer{}, err
	}
	_ = json.NewEncoder(stdin).Encode(req) // a process that has died is reported below
	last, readErr := lastAnswer(ctx, stdout)
	exitErr := cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return answer{}, context.Cause(ctx)
	case readErr != nil:
		return answer{}, errdefs.New(api.CodeInternal, "the installer ended without an answer (%v): %.2000s", exitErr, bytes.TrimSpace(stderr.Bytes()))
	case last.Error != nil:
		return answer{}, last.Error
	}
	return last, nil
}

func lastAnswer(ctx context.Context, stdout io.Reader) (answer, error) {
	for decoder := json.NewDecoder(stdout); ; {
		var next answer
		if err := decoder.Decode(&next); err != nil || next.Progress == nil {
			return next, err
		}
		progress.Report(ctx, *next.Progress)
	}
}

// Serve answers the one request of a Process.
func Serve(ctx context.Context, driver hypervisor.Driver, stdin io.Reader, stdout io.Writer) error {
	var req request
	if err := json.NewDecoder(stdin).Decode(&req); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		cancel()
	}()
	var sending sync.Mutex
	send := func(next answer) error {
		sending.Lock()
		defer sending.Unlock()
		return json.NewEncoder(stdout).Encode(next)
	}
	last, err := carryOut(progress.With(ctx, func(event progress.Event) { _ = send(answer{Progress: &event}) }), driver, req)
	if err != nil {
		last = answer{Error: errdefs.From(err)}
	}
	return send(last)
}

func carryOut(ctx context.Context, driver hypervisor.Driver, req request) (last answer, err error) {
	installer, ok := driver.(hypervisor.Installer)
	if !ok {
		// A driver that cannot run at all has a better reason to give.
		if _, err := driver.Probe(ctx, vm.Hardware{OS: api.MacOS, Arch: vm.HostArch, Boot: vm.BootMacOS}); err != nil {
			return last, err
		}
		return last, errdefs.New(api.CodeUnsupported, "macOS can be installed only on an Apple Silicon Mac")
	}
	if req.Install == nil {
		last.URL, err = installer.LatestImage(ctx)
	} else {
		last.Installed, err = installer.Install(ctx, *req.Install)
	}
	return last, err
}
