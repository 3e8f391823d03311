package vm

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestChangeEnvAgreesWithAMap(t *testing.T) {
	variables := rapid.SliceOf(rapid.StringMatching(`[A-D]=[x=]{0,2}`))
	rapid.Check(t, func(t *rapid.T) {
		inherited := variables.Draw(t, "inherited")
		set := variables.Draw(t, "set")
		unset := rapid.SliceOf(rapid.StringMatching(`[A-D]`)).Draw(t, "unset")
		want := map[string]string{}
		assign := func(list []string) {
			for _, variable := range list {
				key, _, _ := strings.Cut(variable, "=")
				want[key] = variable
			}
		}
		assign(inherited)
		maps.DeleteFunc(want, func(key, _ string) bool { return slices.Contains(unset, key) })
		assign(set)

		source := Config{Process: Process{Env: slices.Clone(inherited)}}
		changed := source
		changed.ChangeEnv(set, unset)
		if !slices.Equal(slices.Sorted(slices.Values(changed.Process.Env)), slices.Sorted(maps.Values(want))) {
			t.Fatalf("got %q, want %q", changed.Process.Env, want)
		}
		if !slices.Equal(source.Process.Env, inherited) {
			t.Fatalf("the source now has %q", source.Process.Env)
		}
	})
}

func TestResetGoesBackToWhatTheImageGave(t *testing.T) {
	config := Config{Process: Process{User: "app", Dir: "/srv"}}
	config.SetUser("root")
	config.SetDir("web/../api/")
	config.SetUser("nobody")
	image := config.Portable()
	config.ResetUser()
	if config.Process.User != "app" || config.Process.Dir != "/srv/api" {
		t.Errorf("after the user's reset: %+v", config.Process)
	}
	config.ResetDir()
	image.ResetUser()
	if config.Process.Dir != "/srv" || image.Process.User != "nobody" {
		t.Errorf("the VM has %+v, and its image %+v", config.Process, image.Process)
	}
}
