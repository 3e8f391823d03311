// Package macinstaller installs macOS in a mirage-supervisor process of its own. Only that
// program is signed for virtualization, and the framework lets go of the disk only when the
// process ends.
//
// The request is one JSON value on the process's stdin, and closing stdin cancels it. The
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

// answer is a report of progress or, when Progress is nil, the final result.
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
	cmd.Stderr = &stderr
	cmd.WaitDelay = cancelGrace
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
		return answer{}, errdefs.New(api.CodeInternal,
			"the installer ended without an answer (%v): %.2000s",
			exitErr, bytes.TrimSpace(stderr.Bytes()))
	case last.Error != nil:
		return answer{}, last.Error
	}
	return last, nil
}

// lastAnswer reports the installer's progress to ctx until the final result arrives.
func lastAnswer(ctx context.Context, stdout io.Reader) (answer, error) {
	decoder := json.NewDecoder(stdout)
	for {
		var next answer
		if err := decoder.Decode(&next); err != nil {
			return answer{}, err
		}
		if next.Progress == nil {
			return next, nil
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
	reporting := progress.With(ctx, func(event progress.Event) { _ = send(answer{Progress: &event}) })
	last, err := carryOut(reporting, driver, req)
	if err != nil {
		last = answer{Error: errdefs.From(err)}
	}
	return send(last)
}

func carryOut(ctx context.Context, driver hypervisor.Driver, req request) (answer, error) {
	installer, ok := driver.(hypervisor.Installer)
	if !ok {
		// A driver that cannot run at all has a better reason to give.
		hardware := vm.Hardware{OS: api.MacOS, Arch: vm.HostArch, Boot: vm.BootMacOS}
		if _, err := driver.Probe(ctx, hardware); err != nil {
			return answer{}, err
		}
		return answer{}, errdefs.New(api.CodeUnsupported,
			"macOS can be installed only on an Apple Silicon Mac")
	}
	if req.Install == nil {
		url, err := installer.LatestImage(ctx)
		return answer{URL: url}, err
	}
	installed, err := installer.Install(ctx, *req.Install)
	return answer{Installed: installed}, err
}
