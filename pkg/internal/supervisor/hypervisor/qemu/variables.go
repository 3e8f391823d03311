package qemu

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A VM's UEFI variable store is always a raw file, whatever the format of the firmware's
// template. So it can move between hosts, and no format is guessed from bytes that a
// guest writes.

// fits reports whether the firmware can use the variable store at path, or a new one
// if there is none.
func (f firmware) fits(path string) bool {
	store, err := os.Stat(path)
	return err != nil || store.Size() == f.varsSize
}

// prepareVariables leaves a variable store that fits the firmware at path. One that does
// not fit is kept beside it under another name, which is returned.
func (f firmware) prepareVariables(path string) (kept string, err error) {
	_, err = os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", f.writeEmptyVariables(path)
	}
	if err != nil {
		return "", err
	}
	if f.fits(path) {
		return "", nil
	}
	kept = fmt.Sprintf("%s.%s.old", path, vm.NewID())
	if err := os.Link(path, kept); err != nil {
		return "", err
	}
	if err := f.writeEmptyVariables(path); err != nil {
		return "", errors.Join(err, putBackVariables(kept, path))
	}
	return kept, nil
}

// putBackVariables undoes prepareVariables.
func putBackVariables(kept, path string) error {
	if err := hostfs.Rename(kept, path); err != nil {
		return err
	}
	// A rename between two links to one file leaves both.
	return os.RemoveAll(kept)
}

func (f firmware) writeEmptyVariables(path string) error {
	file, err := os.Open(f.vars.Filename)
	if err != nil {
		return err
	}
	defer file.Close()
	template, err := f.vars.content(file)
	if err != nil {
		return err
	}
	return hostfs.Replace(path, 0o600, func(store *os.File) error {
		_, err := io.Copy(store, template)
		return err
	})
}

func replacedVariablesNotice(kept string) string {
	return fmt.Sprintf("The guest's UEFI variables were reset, "+
		"because they were made by firmware that this host lacks. "+
		"The old ones are in the VM's folder, as %s. If the guest does not find its system, "+
		"pick the boot loader in the firmware's menu with `mirage view` (vm_view).", filepath.Base(kept))
}
