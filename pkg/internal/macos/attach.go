package macos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"howett.net/plist"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

// A disk stays busy for a moment after its VM has stopped, and after an unmount.
const (
	busyTries = 10
	busyPause = time.Second
)

// tool runs a program of the host and returns its output.
func tool(ctx context.Context, argv ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return nil, errdefs.New(api.CodeMissingDependency, "%s is not on the PATH", argv[0]).
			WithHint("It is part of macOS. Put /usr/bin, /usr/sbin and /sbin on the PATH.")
	}
	return nil, fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(stderr.Bytes()))
}

// patiently is tool for a program that fails while a disk is busy.
func patiently(ctx context.Context, argv ...string) ([]byte, error) {
	for try := 1; ; try++ {
		output, err := tool(ctx, argv...)
		if try == busyTries || !said(err, "resource busy", "temporarily unavailable") {
			return output, err
		}
		if err := sleep.For(ctx, busyPause); err != nil {
			return nil, err
		}
	}
}

// said reports whether a program failed with one of these lower-case phrases.
func said(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(err.Error()), phrase) })
}

// dataVolume is the device, such as disk6s5, that holds all that a guest can change.
type dataVolume string

// withDataVolume attaches a raw disk to the host for the time of use.
func withDataVolume(ctx context.Context, disk string, use func(dataVolume) error) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// An attach that was cut short would leave a device that nobody detaches.
	steady := context.WithoutCancel(ctx)
	output, err := patiently(steady, "hdiutil", "attach", "-nomount", "-plist", "-imagekey", "diskimage-class=CRawDiskImage", disk)
	if err != nil {
		return err
	}
	devices, err := attachedDevices(output)
	if err != nil {
		return err
	}
	defer func() {
		_, detachErr := patiently(steady, "hdiutil", "detach", "/dev/"+devices[0])
		if detachErr != nil {
			_, detachErr = tool(steady, "hdiutil", "detach", "-force", "/dev/"+devices[0])
		}
		err = errors.Join(err, detachErr)
	}()
	if output, err = tool(ctx, "diskutil", "apfs", "list", "-plist"); err != nil {
		return err
	}
	volume, err := findDataVolume(output, devices)
	if err != nil {
		return err
	}
	return use(volume)
}

// attachedDevices returns the devices that hdiutil made, the whole disk first.
func attachedDevices(output []byte) ([]string, error) {
	var attached struct {
		Entities []struct {
			Device  string `plist:"dev-entry"`
			Content string `plist:"content-hint"`
		} `plist:"system-entities"`
	}
	if _, err := plist.Unmarshal(output, &attached); err != nil || len(attached.Entities) == 0 {
		return nil, fmt.Errorf("hdiutil attached no device: %.300s", output)
	}
	var devices []string
	for _, entity := range attached.Entities {
		at := len(devices)
		if entity.Content == "GUID_partition_scheme" {
			at = 0
		}
		devices = slices.Insert(devices, at, path.Base(entity.Device))
	}
	return devices, nil
}

// findDataVolume looks only in containers that lie on the given devices. The
// host has a data volume too, with the same name and role.
func findDataVolume(listing []byte, devices []string) (dataVolume, error) {
	var apfs struct {
		Containers []struct {
			PhysicalStores []struct{ DeviceIdentifier string }
			Volumes        []struct {
				DeviceIdentifier string
				Roles            []string
				Locked           bool
			}
		}
	}
	if _, err := plist.Unmarshal(listing, &apfs); err != nil {
		return "", fmt.Errorf("reading diskutil's list of volumes: %w", err)
	}
	for _, container := range apfs.Containers {
		if len(container.PhysicalStores) != 1 || !slices.Contains(devices, container.PhysicalStores[0].DeviceIdentifier) {
			continue
		}
		for _, volume := range container.Volumes {
			if !slices.Contains(volume.Roles, "Data") {
				continue
			}
			if volume.Locked {
				return "", errdefs.New(api.CodeUnsupported, "%w, so the host cannot edit it", ErrEncrypted).
					WithHint("Turn FileVault off in the guest.")
			}
			return dataVolume(volume.DeviceIdentifier), nil
		}
	}
	return "", errdefs.New(api.CodeCorrupt, "the disk has no macOS data volume").
		WithHint("Install macOS with `mirage create NAME --ipsw latest` (vm_create).")
}

// The ways to mount a volume. Without owners, the user may write any file, and a
// file that is changed in place keeps the owner that it has in the guest.
const (
	withOwners    = "nobrowse"
	withoutOwners = "nobrowse,noowners"
)

// mount shows the volume in a private folder for the time of use. It takes no
// root: macOS lets a user mount a device of theirs on a folder of theirs, and
// the devices of an attached image belong to whoever attached it.
func (v dataVolume) mount(ctx context.Context, options string, use func(dir string) error) (err error) {
	dir, err := os.MkdirTemp("", "mirage-volume-")
	if err != nil {
		return err
	}
	defer os.Remove(dir) // never RemoveAll: the volume may still be there
	steady := context.WithoutCancel(ctx)
	argv := []string{"mount", "-t", "apfs", "-o", options, "/dev/" + string(v), dir}
	if _, err := patiently(steady, argv...); said(err, "not permitted", "permission denied") {
		return errdefs.New(api.CodeDenied, "this Mac refused `%s`: %w", strings.Join(argv, " "), err).
			WithHint("That normally takes no sudo. Try again in a terminal at the Mac, and ask whoever manages it whether disk images may be mounted.")
	} else if err != nil {
		return err
	}
	defer func() {
		_, unmountErr := patiently(steady, "umount", dir)
		err = errors.Join(err, unmountErr)
	}()
	return use(dir)
}

// edit mounts the volume for writing. A guest may have planted links in it, so
// change gets a root that nothing leads out of.
func (v dataVolume) edit(ctx context.Context, change func(*os.Root) error) error {
	return v.mount(ctx, withoutOwners, func(dir string) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		return errors.Join(change(root), root.Close())
	})
}
