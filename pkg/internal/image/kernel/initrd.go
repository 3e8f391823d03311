package kernel

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
)

// initrdLifetime keeps the initramfs of every past agent from piling up. One
// that is still in use is made again under the same name.
const initrdLifetime = 7 * 24 * time.Hour

// ensureInitrd returns the initramfs for the agent. To spare each start from
// reading the agent, a link named after the agent's inode and time leads to it.
func ensureInitrd(ctx context.Context, folder cache.Folder, b build, agentPath string) (string, error) {
	info, err := os.Stat(agentPath)
	if err != nil {
		return "", errdefs.New(api.CodeMissingDependency, "the guest agent is missing: %w", err).
			WithHint("Install all of Mirage with `make install`, or build it with `make build`.")
	}
	inode := info.Sys().(*syscall.Stat_t).Ino
	modified := info.ModTime().UnixNano()
	identity := sha256.Sum256(fmt.Append(nil, b.Boot.Name, inode, info.Size(), modified))
	link := fmt.Sprintf("agent-%x", identity[:12])

	var name string
	ready := func() bool {
		var err error
		name, err = os.Readlink(folder.Path(link))
		return err == nil && folder.Has(name)
	}
	fill := func() (err error) {
		folder.RemoveMatching("agent-*", initrdLifetime)
		folder.RemoveMatching("*.initrd", initrdLifetime)
		name, err = putInitrd(folder, b, agentPath)
		if err != nil {
			return err
		}
		folder.RemoveMatching(link, 0)
		return os.Symlink(name, folder.Path(link))
	}
	err = folder.Fill(ctx, ready, fill)
	if errdefs.Is(err, api.CodeDenied) {
		// A cache that we cannot write may still hold the initramfs of this agent.
		name, _, assembleErr := assembleInitrd(folder, b, agentPath)
		if assembleErr == nil && folder.Has(name) {
			return folder.Path(name), nil
		}
	}
	if err != nil {
		return "", err
	}
	return folder.Path(name), nil
}

func putInitrd(folder cache.Folder, b build, agentPath string) (string, error) {
	name, data, err := assembleInitrd(folder, b, agentPath)
	if err != nil || folder.Has(name) {
		return name, err
	}
	return name, folder.PutBytes(name, data)
}

// assembleInitrd leaves the archive uncompressed: a hypervisor copies it into
// memory much faster than a guest could unpack it.
func assembleInitrd(
	folder cache.Folder, b build, agentPath string,
) (name string, data []byte, err error) {
	agent, err := os.ReadFile(agentPath)
	if err != nil {
		return "", nil, err
	}
	boot, err := os.ReadFile(folder.Path(b.Boot.Name))
	if err != nil {
		return "", nil, err
	}
	var archive cpio
	archive.addAgent(agent)
	archive.add("dev", modeDir|0o755, nil)
	archive.addNode("dev/console", modeChar|0o600, 5, 1, nil)
	archive.addNode("dev/null", modeChar|0o666, 1, 3, nil)
	archive.Write(boot)
	archive.add("TRAILER!!!", 0, nil)
	return archive.name(), archive.Bytes(), nil
}
