package nested

import (
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/ramproof"
)

// outerProbe is where the outer guest has ramproof's probe.
const outerProbe = "/usr/bin/probe"

// newProofHost makes the outer guest a host for busy guests. Their network ends there, since it has none.
func newProofHost(t *testing.T, host, inner *rig.Home) ramproof.Host {
	host.In(t).Run("cp", ramproof.BuildProbe(t, "amd64"), outer+":"+outerProbe)
	return ramproof.NewHost(t, inner, outerProbe)
}

// proveFastSaves takes "web", which has not been saved yet, and one fork of it. `make soak` has the other origins.
func proveFastSaves(t *testing.T, host, inner *rig.Home) {
	proofHost := newProofHost(t, host, inner)
	web := proofHost.StartWork("web", outerProbe)
	source := web.ProveBooted()
	ramproof.FlatFork.Run(proofHost, source)
	web.Resume()
	web.StopWork()
}
