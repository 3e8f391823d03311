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

// proveFastSaves takes a snapshot of "web" while that is busy, and compares the saves of a fork of it.
// Each origin takes half a minute here, so the others are left to TestFastSavesUnderKVM.
func proveFastSaves(t *testing.T, host, inner *rig.Home) {
	proofHost := newProofHost(t, host, inner)
	web := proofHost.StartWork("web", outerProbe)
	firstSave := web.Snapshot()
	web.StopWork()
	ramproof.PlainFork.Run(proofHost, ramproof.Source{Plain: firstSave})
}
