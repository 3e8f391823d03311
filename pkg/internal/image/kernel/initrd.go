package kernel

import (
	"bytes"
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
	identity := sha256.Sum256(fmt.Append(nil, b.Boot.Name, info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()))
	link := fmt.Sprintf("agent-%x", identity[:12])

	var name string
	ready := func() bool {
		name, err = os.Readlink(folder.Path(link))
		return err == nil && folder.Has(name)
	}
	fill := func() error {
		folder.Sweep("agent-*", initrdLifetime)
		folder.Sweep("*.initrd", initrdLifetime)
		if name, err = putInitrd(folder, b, agentPath); err != nil {
			return err
		}
		folder.Sweep(link, 0)
		return os.Symlink(name, folder.Path(link))
	}
	if err := folder.Fill(ctx, ready, fill); errdefs.Is(err, api.CodeDenied) {
		// A cache that we cannot write may still hold the initramfs of this agent.
		if name, _, _ = assembleInitrd(folder, b, agentPath); name == "" || !folder.Has(name) {
			return "", err
		}
	} else if err != nil {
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
func assembleInitrd(folder cache.Folder, b build, agentPath string) (name string, data []byte, err error) {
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

// cpio is a run of entries in the "newc" format of
// Documentation/driver-api/early-userspace/buffer-format.rst. Runs can be joined.
type cpio struct{ bytes.Buffer }

// File types, as Linux numbers them.
const (
	modeChar = 0o020000
	modeDir  = 0o040000
	modeFile = 0o100000
)

// addAgent comes first in every initramfs, where ReplaceAgent looks for it.
func (c *cpio) addAgent(program []byte) { c.add("init", modeFile|0o755, program) }

// name stands for the content of a whole initramfs.
func (c *cpio) name() string { return fmt.Sprintf("%.12x.initrd", sha256.Sum256(c.Bytes())) }

func (c *cpio) add(name string, mode int, data []byte) { c.addNode(name, mode, 0, 0, data) }

func (c *cpio) addNode(name string, mode, major, minor int, data []byte) {
	const inode, owner, group, links, modified, diskMajor, diskMinor, checksum = 0, 0, 0, 1, 0, 0, 0, 0
	c.WriteString("070701")
	for _, field := range []int{inode, mode, owner, group, links, modified, len(data), diskMajor, diskMinor, major, minor, len(name) + 1, checksum} {
		fmt.Fprintf(c, "%08x", field)
	}
	c.WriteString(name + "\x00")
	c.pad()
	c.Write(data)
	c.pad()
}

func (c *cpio) pad() { c.Write(make([]byte, padding(int64(c.Len())))) }

// padding brings a length to a multiple of four.
func padding(length int64) int64 { return -length & 3 }
