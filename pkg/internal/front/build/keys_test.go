package build

import (
	"fmt"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/buildfiles"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/tests/rig"
)

// runInputs are all that the key of a RUN is made from.
type runInputs struct {
	build   *build
	at      position
	run     dockerfile.Run
	uploads contextMounts
}

func newRunInputs() runInputs {
	source := &dockerfile.Stage{}
	return runInputs{
		build: &build{stages: map[*dockerfile.Stage]state{source: {id: "source"}}},
		at:    position{stage: &dockerfile.Stage{Arch: api.AMD64}, before: state{id: "before"}},
		run: dockerfile.Run{
			Argv: []string{"make", "caf\xe9"},
			Env:  []string{"A=1"},
			Mounts: []dockerfile.Mount{
				{Type: dockerfile.BindMount, Target: "/context"},
				{Type: dockerfile.BindMount, Target: "/stage", From: dockerfile.Source{Stage: source}},
				{Type: dockerfile.SecretMount, ID: "npm-token"},
			},
		},
		uploads: contextMounts{0: &buildfiles.Upload{Digest: "files"}},
	}
}

func (in runInputs) key() key { return in.build.keyOfRun(in.at, in.run, in.uploads) }

func TestTheKeyOfARunFollowsItsInputs(t *testing.T) {
	for _, test := range []struct {
		name    string
		change  func(*runInputs)
		repeats bool
	}{
		{"nothing", func(*runInputs) {}, false},
		{"the proxy", func(in *runInputs) { in.run.ProxyEnv = []string{"HTTP_PROXY=x"} }, false},
		{"another secret", func(in *runInputs) { in.build.Machine.Network.Secrets = []string{"KEY"} }, false},
		{"its secret", func(in *runInputs) { in.build.Machine.Network.Secrets = []string{"NPM_TOKEN"} }, true},
		{"a byte that is not UTF-8", func(in *runInputs) { in.run.Argv[1] = "caf\xe8" }, true},
		{"where a word ends", func(in *runInputs) { in.run.Argv = []string{"make caf\xe9"} }, true},
		{"a variable", func(in *runInputs) { in.run.Env[0] = "A=2" }, true},
		{"the user", func(in *runInputs) { in.run.User = "app" }, true},
		{"the state", func(in *runInputs) { in.at.before.id = "other" }, true},
		{"the architecture", func(in *runInputs) { in.at.stage.Arch = api.ARM64 }, true},
		{"the owner", func(in *runInputs) { in.build.Owner = "agent" }, true},
		{"the context", func(in *runInputs) { in.uploads[0].Digest = "others" }, true},
		{"a stage", func(in *runInputs) { in.build.stages[in.run.Mounts[1].From.Stage] = state{id: "new"} }, true},
	} {
		changed := newRunInputs()
		test.change(&changed)
		rig.Equal(t, "repeated after a change of "+test.name, changed.key() != newRunInputs().key(), test.repeats)
	}
}

func stepWithCaches(first, count int) dockerfile.Step {
	run := &dockerfile.Run{}
	for i := range count {
		run.Mounts = append(run.Mounts, dockerfile.Mount{Type: dockerfile.CacheMount, ID: fmt.Sprint(first + i)})
	}
	return dockerfile.Step{Run: run}
}

func TestABuilderGetsTheDisksOfAsManyStepsAsFit(t *testing.T) {
	steps := []dockerfile.Step{stepWithCaches(0, 10), {}, stepWithCaches(5, 10), stepWithCaches(15, 1)}
	rig.Equal(t, "disks from the first step on", len(needsOfFirst(steps)), maxExtraDisks)
	rig.Equal(t, "disks from the third step on", len(needsOfFirst(steps[2:])), 11)
	rig.Must(t, checkDiskCount(stepWithCaches(0, maxExtraDisks)))
	tooMany := checkDiskCount(stepWithCaches(0, maxExtraDisks+1))
	rig.Equal(t, "one more is refused", errdefs.Is(tooMany, api.CodeLimitExceeded), true)
}

func TestACacheMountFollowsItsSeedAndItsConfinement(t *testing.T) {
	keyWith := func(seedID string, confinement api.NetworkMode) key {
		seed := &dockerfile.Stage{}
		b := &build{stages: map[*dockerfile.Stage]state{seed: {id: seedID}}}
		b.Confinement.Mode = confinement
		return b.keyOfCacheMount(cacheIdentity{id: "npm", seed: dockerfile.Source{Stage: seed}})
	}
	first := keyWith("a", "")
	rig.Equal(t, "shared by two builds", first == keyWith("a", ""), true)
	rig.Equal(t, "shared with another seed", first == keyWith("b", ""), false)
	rig.Equal(t, "shared with a confined build", first == keyWith("a", api.NetNone), false)
}
