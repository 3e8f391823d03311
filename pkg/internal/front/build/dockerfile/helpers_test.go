package dockerfile_test

import (
	"context"
	"reflect"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// resolve knows a few special images. Any other name is an image without settings.
func resolve(_ context.Context, image dockerfile.Image) (vm.Config, error) {
	config := vm.Config{Hardware: vm.Hardware{OS: api.Linux, Arch: api.AMD64, CPUs: 3}, Agent: true}
	if image.Arch != "" {
		config.Arch = image.Arch
	}
	switch image.Name {
	case "server":
		config.Process = vm.Process{
			User: "www", Dir: "/srv", Env: []string{"PATH=/opt/bin", "MODE=live"},
			Entrypoint: []string{"start"}, Cmd: []string{"--all"},
		}
		config.Container = vm.Container{ExposedPorts: []string{"80/tcp"}, Shell: []string{"bash", "-ec"}}
		config.Labels = map[string]string{"vendor": "someone"}
	case "triggers":
		config.Container.OnBuild = []string{"ARG LEVEL=1", "ENV SEEN=$LEVEL", "COPY --from=tools /a /a"}
	case "ssh-trigger":
		config.Container.OnBuild = []string{"RUN --mount=type=ssh true"}
	case "from-trigger":
		config.Container.OnBuild = []string{"FROM other"}
	case "only-arm":
		config.Arch = api.ARM64
	case "mac":
		config.OS = api.MacOS
	case "missing":
		return vm.Config{}, errdefs.New(api.CodeNotFound, "no such image").WithHint("Pull it.")
	}
	return config, nil
}

func lines(all ...string) string { return strings.Join(all, "\n") + "\n" }

func withArgs(buildArgs ...string) dockerfile.Options {
	return dockerfile.Options{BuildArgs: buildArgs, HostArch: api.AMD64}
}

func tryPlan(text string, options dockerfile.Options) (*dockerfile.Plan, error) {
	file, err := dockerfile.Parse("Dockerfile", []byte(text))
	if err != nil {
		return nil, err
	}
	return file.Plan(context.Background(), options, resolve)
}

func planWith(t *testing.T, options dockerfile.Options, all ...string) *dockerfile.Plan {
	t.Helper()
	plan, err := tryPlan(lines(all...), options)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func planOf(t *testing.T, all ...string) *dockerfile.Plan {
	t.Helper()
	return planWith(t, withArgs(), all...)
}

func lastStep(plan *dockerfile.Plan) dockerfile.Step {
	steps := plan.Stages[len(plan.Stages)-1].Steps
	return steps[len(steps)-1]
}

func stageNames(plan *dockerfile.Plan) []string {
	var names []string
	for _, stage := range plan.Stages {
		names = append(names, stage.Name)
	}
	return names
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// refused checks an error's class, and that its message and hint have some text.
func refused(t *testing.T, err error, code api.Code, text string) {
	t.Helper()
	if err == nil {
		t.Fatalf("accepted, but want %q", text)
	}
	got := errdefs.From(err)
	if got.Code != code || !strings.Contains(got.Message+" "+got.Hint, text) {
		t.Errorf("got %s: %s (%s)\nwant %s: %s", got.Code, got.Message, got.Hint, code, text)
	}
}
