package decompress

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// xzProcess reads what the host's xz prints.
//
// The Go decoder needs only a fifth more processor time, but it uses one core, where xz
// spreads a stream's blocks over all. On two cores, Debian 12's kernel package takes
// 6.5 s against 3.0 s, and preparing the first VM's kernel 13.4 s against 9.1 s.
// ulikunitz/xz is slower still, and its parallel reader (v0.6.0-alpha.3) fails on that
// package.
type xzProcess struct {
	ctx    context.Context
	cmd    *exec.Cmd
	stdout io.Reader
	stderr strings.Builder
	// end is what Read returns once the process is gone.
	end error
}

func startXZ(ctx context.Context, program string, r io.Reader) (io.ReadCloser, error) {
	// Without the limit, a stream's header could claim a dictionary of 4 GiB.
	cmd := exec.CommandContext(ctx, program,
		"--decompress", "--stdout", "--threads=0", "--memlimit-decompress=1GiB")
	process := &xzProcess{ctx: ctx, cmd: cmd}
	cmd.Env = []string{"LC_ALL=C"} // The user's XZ_OPT must not change what it does.
	cmd.Stdin = r
	cmd.Stderr = &process.stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	process.stdout = stdout
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start xz: %w", err)
	}
	return process, nil
}

func (p *xzProcess) Read(buf []byte) (int, error) {
	if p.end != nil {
		return 0, p.end
	}
	n, err := p.stdout.Read(buf)
	if err != nil {
		p.end = p.wait(err)
	}
	return n, p.end
}

// wait returns the process's failure, or readErr if it succeeded.
func (p *xzProcess) wait(readErr error) error {
	err := p.cmd.Wait()
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	if err != nil {
		return errdefs.New(api.CodeCorrupt,
			"cannot decompress: %s (%w)", strings.TrimSpace(p.stderr.String()), err)
	}
	return readErr
}

func (p *xzProcess) Close() error {
	if p.end == nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		p.end = io.ErrClosedPipe
	}
	return nil
}
