//go:build linux

package framework

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// Image is the JSON that passes for an IPSW. Installing it copies a Linux
// system, so that a "macOS" guest runs the real agent. Without a Kernel the
// guest has the states of a machine, and nothing runs in it.
type Image struct {
	Release                       string
	Kernel, Initrd, Modules, Root string
	// Init is a program of Root that plays launchd. It may be empty.
	Init string
	// Endless keeps the installer at one half until it is cancelled.
	Endless bool
	// Fails has the installer fail late, as it does for an image newer than the host.
	Fails bool
	// HeldFor is how long Apple's process keeps the disk locked after the installation.
	HeldFor time.Duration
}

// What every Image needs.
const (
	ImageCPUs   = 2
	ImageMemory = 256 << 20
)

// LoadImage reads an Image. Like the framework, it fails on a symbolic link, and on
// a name that does not end in .ipsw.
func LoadImage(path string) (image Image, err error) {
	if info, err := os.Stat(path); err == nil && info.Size() > 1<<20 {
		return image, Fail(10005, "The restore image is invalid.") // a test's huge, sparse file
	}
	text, err := os.ReadFile(path)
	if resolved, _ := filepath.EvalSymlinks(path); err != nil || resolved != path {
		return image, Fail(10004, "The restore image failed to load.")
	}
	if filepath.Ext(path) != ".ipsw" {
		return image, Fail(10005, "The restore image is invalid. The restore image is the wrong file type.")
	}
	if json.Unmarshal(text, &image) != nil || image.Release == "" {
		return image, Fail(10005, "The restore image is invalid.")
	}
	return image, nil
}

// Model returns the hardware model of an image.
func (i Image) Model() []byte { return []byte("bplist00" + i.Release) }

// Supported reports whether the current Mac can run a hardware model.
func Supported(model []byte) bool {
	return Current().Settings().Has(majorOf(string(model[len("bplist00"):])))
}

// Install needs a machine that has not been started. It returns while the machine
// still runs, which stops by itself a moment later.
func (m *Machine) Install(ctx context.Context, path string, report func(fraction float64)) error {
	if err := m.restoreImage(ctx, path, report); err != nil {
		return err
	}
	time.AfterFunc(50*time.Millisecond, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.state == Running {
			Current().Note("shutdown after the installation")
			m.settle(Stopped)
		}
	})
	return nil
}

func (m *Machine) restoreImage(ctx context.Context, path string, report func(fraction float64)) error {
	return m.move([]State{Stopped}, Starting, Running, Stopped, func(*qemu) error {
		image, err := LoadImage(path)
		if err != nil {
			return err
		}
		if err := m.acquire(); err != nil {
			return err
		}
		if m.config.CPUs < ImageCPUs || m.config.Memory < ImageMemory {
			return Fail(10007, "The virtual machine is too small for the restore image.")
		}
		Current().Note("install %s", m.config)
		report(0.5)
		for image.Endless && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if image.Fails || isNewer(image.Release, Current().Settings().Release) {
			return Fail(10007, "An error occurred during installation. Installation failed.")
		}
		if image.HeldFor > 0 {
			m.holdDisk(image.HeldFor)
		}
		if err := copyOver(ctx, image.Root, m.config.Devices["storage"][0].Path); err != nil {
			return err
		}
		return copyOver(ctx, path, m.config.Platform.Storage)
	})
}

// isNewer compares two releases, in which a missing part counts as 0.
func isNewer(release, than string) bool {
	numbers := func(release string) []int {
		parts := make([]int, 3)
		_, _ = fmt.Sscanf(release, "%d.%d.%d", &parts[0], &parts[1], &parts[2])
		return parts
	}
	return slices.Compare(numbers(release), numbers(than)) > 0
}

// holdDisk shares the disk's lock with a process that can outlive this one.
func (m *Machine) holdDisk(length time.Duration) {
	holder := exec.CommandContext(context.Background(), "sleep", fmt.Sprint(length.Seconds()))
	holder.ExtraFiles = m.locks[len(m.locks)-1:] // acquire locks the disk last
	must(holder.Start())
	go func() { _ = holder.Wait() }()
}

func copyOver(ctx context.Context, from, to string) error {
	if from == "" {
		return nil
	}
	return exec.CommandContext(ctx, "cp", "--sparse=always", from, to).Run()
}

// bootInstalled returns the configuration that boots what was installed.
func bootInstalled(config Config) Config {
	text, err := os.ReadFile(config.Platform.Storage)
	must(err)
	var image Image
	if json.Unmarshal(text, &image) != nil || image.Kernel == "" {
		return config
	}
	config.Loader = Loader{Kernel: image.Kernel, Initrd: image.Initrd, Cmdline: "console=hvc0 quiet"}
	if image.Init != "" {
		config.Loader.Cmdline += " mirage.init=" + image.Init
	}
	config.Devices = maps.Clone(config.Devices)
	modules := Device{Path: image.Modules, ReadOnly: true}
	config.Devices["storage"] = append(slices.Clone(config.Devices["storage"]), modules)
	return config
}
