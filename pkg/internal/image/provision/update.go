package provision

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

//go:embed update.sh
var updateScript string

// Update has the agent of a running system replace its own program with the one at agentPath.
// It reports whether that agent is now ending, for its service manager to start the new one.
// It only runs a command, which the oldest agent on a stored disk can do too.
func Update(
	ctx context.Context, guest *agentclient.Client, agentPath string,
) (restarting bool, err error) {
	agent, err := os.ReadFile(agentPath)
	if err != nil {
		return false, err
	}
	command := wire.Exec{
		Argv:    []string{"/bin/sh", "-c", withInstaller(updateScript), "update", strconv.Itoa(len(agent))},
		User:    "0",
		Timeout: 3 * time.Minute,
	}
	var stdout, stderr cappedOutput
	stdio := agentclient.Stdio{Stdin: bytes.NewReader(agent), Stdout: &stdout, Stderr: &stderr}
	exit, err := guest.Exec(ctx, command, stdio)
	switch {
	case oneLine(stdout.String()) == "restarting":
		return true, nil // Whatever err is: the agent may have ended before it could reply.
	case err != nil:
		return false, err
	case exit.TimedOut:
		return false, fmt.Errorf("replacing it took more than %s", command.Timeout)
	case exit.Code != 0:
		return false, fmt.Errorf("the guest said %q", oneLine(stderr.String()))
	}
	return false, nil
}
