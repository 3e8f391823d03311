package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	rosettaDir = "/run/mirage/rosetta"
	binfmtDir  = "/proc/sys/fs/binfmt_misc"

	// rosettaRule matches the header of an x86-64 ELF program. With F the kernel
	// opens Rosetta now, so that it also serves containers.
	rosettaRule = `:rosetta:M::` +
		`\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x3e\x00:` +
		`\xff\xff\xff\xff\xff\xfe\xfe\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff:` +
		rosettaDir + "/rosetta:OCF"
)

// enableRosetta has the Rosetta that a Mac shares under tag run x86-64 programs.
func enableRosetta(tag string) error {
	if tag == "" || unix.Access(binfmtDir+"/rosetta", unix.F_OK) == nil {
		return nil
	}
	if err := os.MkdirAll(rosettaDir, 0o755); err != nil {
		return err
	}
	for _, mount := range []struct{ source, dir, kind string }{{tag, rosettaDir, "virtiofs"}, {"binfmt_misc", binfmtDir, "binfmt_misc"}} {
		if err := unix.Mount(mount.source, mount.dir, mount.kind, 0, ""); err != nil && !errors.Is(err, unix.EBUSY) {
			return &os.PathError{Op: "mount", Path: mount.dir, Err: err}
		}
	}
	return os.WriteFile(binfmtDir+"/register", []byte(rosettaRule), 0)
}
