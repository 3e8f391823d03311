//go:build linux

package framework

import (
	"context"
	"encoding/json"
	"errors"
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
}

// What every Image needs.
const (
	ImageCPUs   = 2
	ImageMemory = 256 << 20
)

// LoadImage reads an Image. Like the framework, it fails on a symbolic link.
func LoadImage(path string) (image Image, err error) {
	text, err := os.ReadFile(path)
	if resolved, _ := filepath.EvalSymlinks(path); err != nil || resolved != path {
		return image, Fail(10004, "The restore image failed to load.")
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

// Install needs a machine that has not been started, and leaves it running.
func (m *Machine) Install(ctx context.Context, path string, report func(fraction float64)) error {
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
		return errors.Join(copyOver(ctx, image.Root, m.config.Devices["storage"][0].Path), copyOver(ctx, path, m.config.Platform.Storage))
	})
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
	config.Devices["storage"] = append(slices.Clone(config.Devices["storage"]), Device{Path: image.Modules, ReadOnly: true})
	return config
}
