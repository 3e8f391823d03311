package vm

import (
	"reflect"
	"testing"

	"github.com/mirage/mirage/pkg/api"
)

func TestAPortableConfigHasNoAccessToTheHost(t *testing.T) {
	want := Config{
		Hardware: Hardware{CPUs: 2, Extras: Extras{Rosetta: true, Nested: true}},
		Agent:    true,
		Init:     "/sbin/init",
		Process:  Process{User: "app"},
		Mac:      Mac{MinCPUs: 2, MinMemoryMB: 4096},
	}
	own := want
	own.Extras = Extras{Rosetta: true, Nested: true, Audio: true, Microphone: true, Clipboard: true, VNC: true}
	own.Network = Network{Mode: api.NetAllowlist, Allow: []string{"api.test"}, Secrets: []string{"TOKEN"}}
	own.Mounts = []Mount{{Host: "/home/me", Guest: "/work"}}
	own.LocalDirs = []string{"/work/target"}
	own.Volumes = []Volume{{Name: "data", Guest: "/data"}}
	own.Mac.Release = "15.3.1"
	own.Mac.Provision = true
	if got := own.Portable(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
