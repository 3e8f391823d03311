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

// enableRosetta makes the kernel run x86-64 programs with Rosetta, which a Mac shares under
// the virtiofs tag.
func enableRosetta(tag string) error {
	if tag == "" || unix.Access(binfmtDir+"/rosetta", unix.F_OK) == nil {
		return nil
	}
	if err := os.MkdirAll(rosettaDir, 0o755); err != nil {
		return err
	}
	if err := ensureMounted(tag, rosettaDir, "virtiofs"); err != nil {
		return err
	}
	if err := ensureMounted("binfmt_misc", binfmtDir, "binfmt_misc"); err != nil {
		return err
	}
	return os.WriteFile(binfmtDir+"/register", []byte(rosettaRule), 0)
}

func ensureMounted(source, dir, fsType string) error {
	err := unix.Mount(source, dir, fsType, 0, "")
	if err != nil && !errors.Is(err, unix.EBUSY) {
		return &os.PathError{Op: "mount", Path: dir, Err: err}
	}
	return nil
}
