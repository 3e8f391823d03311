package oci

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// initLabel carries Config.Init in a container image.
	initLabel = "mirage.init"
	// maxSettingsSize bounds what an image's configuration adds to the record of each of its VMs.
	maxSettingsSize = 1 << 20
)

// containerConfig is the configuration of a container image. It differs from the library's
// only in the health check, which lacks StartInterval there.
type containerConfig struct {
	v1.ConfigFile
	Config containerSettings `json:"config"`
}

type containerSettings struct {
	v1.Config
	Healthcheck *healthcheck `json:"Healthcheck,omitempty"`
}

// healthcheck is vm.Healthcheck with Docker's names for the fields.
type healthcheck struct {
	Test          []string      `json:",omitempty"`
	Interval      time.Duration `json:",omitempty"`
	Timeout       time.Duration `json:",omitempty"`
	StartPeriod   time.Duration `json:",omitempty"`
	StartInterval time.Duration `json:",omitempty"`
	Retries       int           `json:",omitempty"`
}

// FitsInConfig reports whether a VM's process, labels or services can be read back from an image.
func FitsInConfig[T vm.Process | map[string]string | []vm.Service](setting T) bool {
	return encodedSize(setting) <= maxSettingsSize
}

func encodedSize[T any](value T) int {
	data, _ := json.Marshal(value) // what was decoded can be encoded
	return len(data)
}

// configOf translates a container's settings. isExecutable looks into the image's files.
func configOf(file *containerConfig, isExecutable func(path string) bool) vm.Config {
	settings := file.Config
	config := vm.Config{
		Hardware: vm.Hardware{OS: api.Linux, Arch: api.Arch(file.Architecture), Boot: vm.BootKernel},
		Agent:    true,
		Process: vm.Process{
			User:       settings.User,
			Env:        settings.Env,
			Dir:        settings.WorkingDir,
			Entrypoint: settings.Entrypoint,
			Cmd:        settings.Cmd,
		},
		Labels: settings.Labels,
		Container: tidyContainer(vm.Container{
			ExposedPorts: slices.Collect(maps.Keys(settings.ExposedPorts)),
			Volumes:      slices.Collect(maps.Keys(settings.Volumes)),
			StopSignal:   settings.StopSignal,
			Healthcheck:  (*vm.Healthcheck)(settings.Healthcheck),
			Shell:        settings.Shell,
			OnBuild:      settings.OnBuild,
			Author:       file.Author,
		}),
	}
	return withInit(config, isExecutable)
}

// containerConfigOf is the reverse of configOf. The result lists no layers yet.
func containerConfigOf(config vm.Config, created time.Time) containerConfig {
	labels := map[string]string{}
	maps.Copy(labels, config.Labels)
	delete(labels, initLabel)
	if config.Init != "" {
		labels[initLabel] = config.Init
	}
	// WithInit has taken such a command out, and Docker has nothing to run without it.
	hasCommand := len(config.Process.Entrypoint)+len(config.Process.Cmd) > 0
	if !hasCommand && slices.Contains(initSystems, config.Init) {
		config.Process.Cmd = []string{config.Init}
	}
	return containerConfig{
		ConfigFile: v1.ConfigFile{
			OS:           "linux",
			Architecture: string(config.Arch),
			Author:       config.Container.Author,
			Created:      v1.Time{Time: created},
			RootFS:       v1.RootFS{Type: "layers"},
		},
		Config: containerSettings{
			Config: v1.Config{
				User:         config.Process.User,
				Env:          config.Process.Env,
				WorkingDir:   config.Process.Dir,
				Entrypoint:   config.Process.Entrypoint,
				Cmd:          config.Process.Cmd,
				Labels:       labels,
				ExposedPorts: setOf(config.Container.ExposedPorts),
				Volumes:      setOf(config.Container.Volumes),
				StopSignal:   config.Container.StopSignal,
				Shell:        config.Container.Shell,
				OnBuild:      config.Container.OnBuild,
			},
			Healthcheck: (*healthcheck)(config.Container.Healthcheck),
		},
	}
}

func setOf(items []string) map[string]struct{} {
	set := map[string]struct{}{}
	for _, item := range items {
		set[item] = struct{}{}
	}
	return set
}

// tidyContainer gives a stranger's settings the form that vm.Container promises. Docker runs an
// image in spite of a port or a health check that makes no sense, so those are only dropped.
func tidyContainer(given vm.Container) vm.Container {
	tidy := given
	tidy.ExposedPorts = nil
	for _, text := range given.ExposedPorts {
		if port, ok := exposedPort(text); ok {
			tidy.ExposedPorts = append(tidy.ExposedPorts, port)
		}
	}
	slices.Sort(tidy.ExposedPorts)
	tidy.ExposedPorts = slices.Compact(tidy.ExposedPorts)

	tidy.Volumes = nil
	for _, volume := range given.Volumes {
		if volume != "" && !strings.Contains(volume, "\x00") {
			tidy.Volumes = append(tidy.Volumes, volume)
		}
	}
	slices.Sort(tidy.Volumes)
	tidy.Volumes = slices.Compact(tidy.Volumes)

	if check := given.Healthcheck; check != nil {
		shortest := min(check.Interval, check.Timeout, check.StartPeriod, check.StartInterval)
		if len(check.Test) == 0 || shortest < 0 || check.Retries < 0 {
			tidy.Healthcheck = nil
		}
	}
	return tidy
}

// exposedPort turns 80 or 80/TCP into 80/tcp.
func exposedPort(text string) (string, bool) {
	digits, protocol, _ := strings.Cut(strings.ToLower(text), "/")
	protocol = cmp.Or(protocol, "tcp")
	number, err := strconv.ParseUint(digits, 10, 16)
	isValid := err == nil && slices.Contains([]string{"tcp", "udp", "sctp"}, protocol)
	return strconv.FormatUint(number, 10) + "/" + protocol, isValid
}

var initSystems = []string{
	"/sbin/init", "/usr/sbin/init", "/lib/systemd/systemd", "/usr/lib/systemd/systemd",
}

// WithInit returns a container's configuration with the program that its VMs boot in Init. As in
// Podman, a command that is an init system boots it. Otherwise the label mirage.init names the
// program, and without that label Init stays. The command or the label is taken out.
func WithInit(config vm.Config) (vm.Config, error) {
	config = withInit(config, func(string) bool { return true })
	return config, CheckInit(config.Init)
}

func withInit(config vm.Config, isExecutable func(path string) bool) vm.Config {
	if program, hasLabel := config.Labels[initLabel]; hasLabel {
		config.Init = program
		config.Labels = maps.Clone(config.Labels)
		delete(config.Labels, initLabel)
	}
	if len(config.Labels) == 0 {
		config.Labels = nil
	}
	command := slices.Concat(config.Process.Entrypoint, config.Process.Cmd)
	if len(command) > 0 && slices.Contains(initSystems, command[0]) && isExecutable(command[0]) {
		config.Init = command[0]
		config.Process.Entrypoint = nil
		config.Process.Cmd = nil
	}
	return config
}
