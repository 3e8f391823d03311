package kernel

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// HasAgent reports whether an initramfs has the build of the agent that is at agentPath.
func HasAgent(initrd, agentPath string) (bool, error) {
	wanted, err := wire.BuildOf(agentPath)
	if err != nil {
		return false, err
	}
	file, err := os.Open(initrd)
	if err != nil {
		return false, err
	}
	defer file.Close()
	size, err := skipToAgent(file)
	if err != nil {
		return false, err
	}
	present, err := wire.ReadBuild(io.LimitReader(file, size))
	return present == wanted, err
}

// ReplaceAgent copies an initramfs into dir with the agent at agentPath in place of its
// own, and returns the new name. The copy fits the same kernel, so nothing is downloaded.
// If the folder shared has the same content already, the copy is a hard link to that.
func ReplaceAgent(initrd, agentPath, dir, shared string) (name string, err error) {
	agent, err := os.ReadFile(agentPath)
	if err != nil {
		return "", err
	}
	old, err := os.Open(initrd)
	if err != nil {
		return "", err
	}
	defer old.Close()
	size, err := skipToAgent(old)
	if err != nil {
		return "", err
	}
	if _, err := io.CopyN(io.Discard, old, size+padding(size)); err != nil {
		return "", errDamagedInitrd(initrd)
	}
	var archive cpio
	archive.addAgent(agent)
	if _, err := archive.ReadFrom(old); err != nil {
		return "", err
	}

	name = archive.name()
	path := filepath.Join(dir, name)
	if os.Link(filepath.Join(shared, name), path) == nil {
		return name, hostfs.Sync(dir)
	}
	return name, hostfs.WriteFile(path, archive.Bytes())
}

// skipToAgent reads the header of the first entry, which is the agent's, and returns its size.
func skipToAgent(initrd *os.File) (size int64, err error) {
	// The size is the seventh of the fields that follow the magic number.
	const sizeStart, sizeEnd = 6 + 6*8, 6 + 7*8
	var empty cpio
	empty.addAgent(nil)
	want := empty.String()

	header := make([]byte, len(want))
	if _, err := io.ReadFull(initrd, header); err != nil {
		return 0, errDamagedInitrd(initrd.Name())
	}
	_, err = fmt.Sscanf(string(header[sizeStart:sizeEnd]), "%08x", &size)
	// Apart from the size, the header must be the one that addAgent writes.
	restMatches := string(header[:sizeStart]) == want[:sizeStart] &&
		string(header[sizeEnd:]) == want[sizeEnd:]
	if err != nil || size < 0 || !restMatches {
		return 0, errDamagedInitrd(initrd.Name())
	}
	return size, nil
}

func errDamagedInitrd(initrd string) error {
	return errdefs.New(api.CodeCorrupt, "%s is not a whole initramfs of Mirage's", initrd)
}
