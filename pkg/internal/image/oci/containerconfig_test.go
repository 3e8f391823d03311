package oci_test

import (
	"bytes"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func fullConfig() vm.Config {
	return vm.Config{
		Hardware: vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, DiskMB: 1},
		Agent:    true,
		Init:     "/sbin/runit",
		Process:  vm.Process{User: "app", Env: []string{"A=1"}, Dir: "/srv", Entrypoint: []string{"a"}, Cmd: []string{"b"}},
		Labels:   map[string]string{"team": "web"},
		Container: vm.Container{
			ExposedPorts: []string{"53/udp", "80/tcp"},
			Volumes:      []string{"/data", "/logs"},
			StopSignal:   "SIGQUIT",
			Healthcheck: &vm.Healthcheck{
				Test: []string{"CMD", "true"}, Interval: 1e9, Timeout: 2e9, StartPeriod: 3e9, StartInterval: 4e9, Retries: 5,
			},
			Shell:   []string{"/bin/bash", "-c"},
			OnBuild: []string{"RUN make"},
			Author:  "me",
		},
	}
}

func fromTar(archive []byte) func(func(io.Reader) error) error {
	return func(read func(io.Reader) error) error { return read(bytes.NewReader(archive)) }
}

func TestAContainerKeepsItsWholeConfiguration(t *testing.T) {
	want := fullConfig()
	var out bytes.Buffer
	must(oci.ToArchive(&out, "app", t.TempDir()).Container(t.Context(), want, time.Now(), fromTar(tarOf("a=1"))))
	if !strings.Contains(out.String(), `"Healthcheck":{"Test":["CMD","true"],"Interval":1000000000,`) {
		t.Error("the health check lacks Docker's names")
	}
	got := must(importFile(t, fileOf(t, out.Bytes()), oci.Selector{})).Config
	got.DiskMB = want.DiskMB
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAMachineKeepsItsServicesUnlessTheyAreUnsound(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "disk.raw"), make([]byte, 1<<20), 0o600))
	bundle := vm.Bundle{Config: fullConfig(), Files: vm.Files{Disk: "disk.raw"}}
	bundle.Config.Services = []vm.Service{{Name: vm.ImageService}, {Name: "web", Command: "httpd -f"}}
	if got := must(importFile(t, export(t, dir, bundle), oci.Selector{})).Config; !reflect.DeepEqual(got, bundle.Config) {
		t.Errorf("got %+v, want %+v", got, bundle.Config)
	}
	for _, services := range [][]vm.Service{
		{{Name: "../log", Command: "a"}},
		{{Name: "web"}},
		{{Name: "web", Command: "a"}, {Name: "Web", Command: "b"}},
		{{Name: "web", Command: "a\x00"}},
		{{Name: "web", Command: strings.Repeat("a", 2<<20)}},
	} {
		bundle.Config.Services = services
		_, err := importFile(t, export(t, dir, bundle), oci.Selector{})
		wantCode(t, err, api.CodeCorrupt, "services")
	}
}

func TestAStrangersSettingsAreTidiedAndBounded(t *testing.T) {
	r := newRegistry(t, (*httptest.Server).Start)
	r.publish("odd:1", imageOf(vm.HostArch, v1.Config{
		ExposedPorts: map[string]struct{}{"80": {}, "080/TCP": {}, "70000": {}, "1/icmp": {}, "x": {}},
		Healthcheck:  &v1.HealthConfig{Test: []string{"CMD", "true"}, Interval: -1},
	}))
	want := vm.Container{ExposedPorts: []string{"80/tcp"}}
	if got := must(r.pull(t, "odd:1", "")).Config.Container; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	r.publish("big:1", imageOf(vm.HostArch, v1.Config{Labels: map[string]string{"a": strings.Repeat("a", 2<<20)}}))
	_, err := r.pull(t, "big:1", "")
	wantCode(t, err, api.CodeLimitExceeded, "labels")
}

func TestWithInit(t *testing.T) {
	for want, config := range map[string]vm.Config{
		"":           {Process: vm.Process{Cmd: []string{"sh", "/sbin/init"}}},
		"/inherited": {Init: "/inherited"},
		"/labelled":  {Init: "/inherited", Labels: map[string]string{"mirage.init": "/labelled"}},
		"/sbin/init": {Init: "/inherited", Process: vm.Process{Cmd: []string{"/sbin/init"}}},
	} {
		if got := must(oci.WithInit(config)); got.Init != want || got.Labels != nil {
			t.Errorf("%+v gives %+v, want %q", config, got, want)
		}
	}
	_, err := oci.WithInit(vm.Config{Labels: map[string]string{"mirage.init": "/a b"}})
	wantCode(t, err, api.CodeInvalidArgument, "init")
}

func TestAnInitSystemIsPushedAsTheCommand(t *testing.T) {
	config := fullConfig()
	config.Process = vm.Process{Cmd: []string{"/sbin/init"}}
	built := must(oci.WithInit(config))
	var out bytes.Buffer
	must(oci.ToArchive(&out, "app", t.TempDir()).Container(t.Context(), built, time.Now(), fromTar(tarOf("a=1"))))
	if !strings.Contains(out.String(), `"Cmd":["/sbin/init"]`) {
		t.Error("Docker would have nothing to run")
	}
}
