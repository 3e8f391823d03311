package macos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"howett.net/plist"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// dataVolume is the device, such as disk6s5, that holds all that a guest can change.
type dataVolume string

// withDataVolume attaches a raw disk to the host, calls use, and detaches the disk.
func withDataVolume(ctx context.Context, disk string, use func(dataVolume) error) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// An attach that was cut short would leave a device that nobody detaches.
	uncancelled := context.WithoutCancel(ctx)
	output, err := retryWhileBusy(uncancelled, "hdiutil", "attach", "-nomount", "-plist",
		"-imagekey", "diskimage-class=CRawDiskImage", disk)
	if err != nil {
		return err
	}
	devices, err := attachedDevices(output)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, detach(uncancelled, devices[0]))
	}()
	listing, err := runTool(ctx, "diskutil", "apfs", "list", "-plist")
	if err != nil {
		return err
	}
	volume, err := findDataVolume(listing, devices)
	if err != nil {
		return err
	}
	return use(volume)
}

// detach uses force only if the disk cannot be detached without it.
func detach(ctx context.Context, device string) error {
	if _, err := retryWhileBusy(ctx, "hdiutil", "detach", "/dev/"+device); err == nil {
		return nil
	}
	_, err := runTool(ctx, "hdiutil", "detach", "-force", "/dev/"+device)
	return err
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
		device := path.Base(entity.Device)
		if entity.Content == "GUID_partition_scheme" {
			devices = slices.Insert(devices, 0, device)
		} else {
			devices = append(devices, device)
		}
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
		stores := container.PhysicalStores
		if len(stores) != 1 || !slices.Contains(devices, stores[0].DeviceIdentifier) {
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

// mount mounts the volume on a private folder, calls use, and unmounts it. That needs no
// sudo: macOS lets a user mount a device of theirs on a folder of theirs, and the devices
// of an attached image belong to whoever attached it.
func (v dataVolume) mount(ctx context.Context, options string, use func(dir string) error) (err error) {
	dir, err := os.MkdirTemp("", "mirage-volume-")
	if err != nil {
		return err
	}
	defer os.Remove(dir) // never RemoveAll: the volume may still be there
	uncancelled := context.WithoutCancel(ctx)
	argv := []string{"mount", "-t", "apfs", "-o", options, "/dev/" + string(v), dir}
	_, err = retryWhileBusy(uncancelled, argv...)
	if failedWith(err, "not permitted", "permission denied") {
		return errdefs.New(api.CodeDenied, "this Mac refused `%s`: %w", strings.Join(argv, " "), err).
			WithHint("That normally takes no sudo. Try again in a terminal at the Mac, " +
				"and ask whoever manages it whether disk images may be mounted.")
	}
	if err != nil {
		return err
	}
	defer func() {
		_, unmountErr := retryWhileBusy(uncancelled, "umount", dir)
		err = errors.Join(err, unmountErr)
	}()
	return use(dir)
}

// edit mounts the volume for writing. A guest may have planted links in it, so
// change gets an os.Root, which follows no link out of the volume.
func (v dataVolume) edit(ctx context.Context, change func(*os.Root) error) error {
	return v.mount(ctx, withoutOwners, func(dir string) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		changeErr := change(root)
		return errors.Join(changeErr, root.Close())
	})
}
