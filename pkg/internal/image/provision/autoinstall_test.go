package provision

import "testing"

func TestAutoinstalls(t *testing.T) {
	for userData, want := range map[string]bool{
		"#cloud-config\nautoinstall:\n  version: 1\n":            true,
		"#cloud-config\n{\"autoinstall\": {\"version\": 1}}":     true,
		"## template: jinja\n#cloud-config\nautoinstall: {}\n":   true,
		"#cloud-config\n# autoinstall: later\npackages: [git]\n": false,
		"#!/bin/sh\necho autoinstall\n":                          false,
		"":                                                       false,
	} {
		if got := Autoinstalls(userData); got != want {
			t.Errorf("%q: got %t", userData, got)
		}
	}
}
