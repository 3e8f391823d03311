package fake

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// WriteEmptyDisk writes a disk from which a guest can boot.
func WriteEmptyDisk(path string, sizeMB int) error {
	return writeArchive(path, int64(sizeMB)<<20, func(w io.Writer) error {
		archive := tar.NewWriter(w)
		home := &tar.Header{Typeflag: tar.TypeDir, Name: "root/", Mode: 0o700}
		if err := archive.WriteHeader(home); err != nil {
			return err
		}
		return archive.Close()
	})
}

// writeDisks stores the files of the guest's root file system, and those of its volumes.
func (b *boot) writeDisks(disks []hypervisor.Disk) error {
	for _, disk := range disks {
		if disk.Serial == "" {
			continue
		}
		if err := b.writeDisk(disk.Path, volumesDir+"/"+disk.Serial, nil); err != nil {
			return err
		}
	}
	leftOut := []string{volumesDir}
	for _, mount := range b.mounts() {
		leftOut = append(leftOut, mount.dir)
	}
	return b.writeDisk(disks[0].Path, "/", leftOut)
}

// writeDisk stores the files in one of the guest's folders.
func (b *boot) writeDisk(path, dir string, leftOut []string) error {
	old, err := os.Stat(path)
	if err != nil {
		return err
	}
	return writeArchive(path, old.Size(), func(w io.Writer) error { return b.pack(w, dir, leftOut) })
}

// writeState stores all files that are in the guest's memory.
func (b *boot) writeState(path string) error {
	leftOut := []string{"/bin", "/dev", "/proc", "/sys"} // each boot makes these anew
	for _, mount := range b.mounts() {
		if mount.kind != "tmpfs" || b.showsVolume(mount.dir) {
			leftOut = append(leftOut, mount.dir)
		}
	}
	return writeArchive(path, 0, func(w io.Writer) error { return b.pack(w, "/", leftOut) })
}

// writeArchive replaces a disk or a saved memory in one step, so that a power cut cannot
// tear it. Gzip gives the archive a checksum, and an end before the rest of a disk.
func writeArchive(path string, diskSize int64, write func(io.Writer) error) error {
	return hostfs.Replace(path, 0o600, func(file *os.File) error {
		framed, err := gzip.NewWriterLevel(file, gzip.NoCompression)
		if err != nil {
			return err
		}
		if err := write(framed); err != nil {
			return err
		}
		if err := framed.Close(); err != nil {
			return err
		}
		if diskSize == 0 {
			return nil // a saved memory is only as long as its archive
		}
		return file.Truncate(diskSize)
	})
}

// readArchive passes on the tar archive that writeArchive stored, and fails if it is damaged.
func readArchive(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	archive, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	archive.Multistream(false)
	return read(archive)
}

func checkArchive(path string) error {
	return readArchive(path, func(archive io.Reader) error {
		_, err := io.Copy(io.Discard, archive)
		return err
	})
}

// pack writes a tar archive of one of the guest's folders.
func (b *boot) pack(archive io.Writer, dir string, leftOut []string) error {
	entries, err := os.ReadDir(b.path(dir))
	if err != nil {
		return err
	}
	arguments := []string{"-c", "-C", b.path(dir), "--anchored", "--no-wildcards"}
	for _, path := range leftOut {
		arguments = append(arguments, "--exclude", strings.TrimPrefix(path, "/"))
	}
	for _, entry := range entries {
		arguments = append(arguments, "--add-file="+entry.Name())
	}
	// This entry has the folder's own mode, and keeps the archive from being empty.
	arguments = append(arguments, "--no-recursion", ".")
	var stderr bytes.Buffer
	cmd := exec.Command("tar", arguments...) //nolint:noctx // it reads only memory
	cmd.Stdout = archive
	cmd.Stderr = &stderr
	err = cmd.Run()
	// Status 1 says that a file changed meanwhile, as files do during a real sync.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil
	}
	if err != nil {
		return fmt.Errorf("tar: %w: %s", err, &stderr)
	}
	return nil
}

type mountPoint struct {
	dir, kind string
}

// mounts lists all but the root. A guest that has ended has none.
func (b *boot) mounts() []mountPoint {
	table, _ := os.ReadFile(b.path("/proc/1/mounts"))
	var mounts []mountPoint
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		dir := strings.ReplaceAll(fields[1], `\040`, " ")
		if dir != "/" {
			mounts = append(mounts, mountPoint{dir: dir, kind: fields[2]})
		}
	}
	return mounts
}
