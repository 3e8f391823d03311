package dockerfile_test

import (
	"context"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestSettingsGoOnTopOfTheBase(t *testing.T) {
	plan := planOf(t,
		"FROM server",
		"MAINTAINER A Person <a@example.com>",
		`ENV MODE=test OLD=$MODE PATH="/a b:$PATH"`,
		"ENV LEGACY two words",
		`LABEL "a b"=${MODE} vendor=me`,
		`ARG PORTS="9-10/UDP 80"`,
		"EXPOSE $PORTS 127.0.0.1:1:443",
		`VOLUME ["/z", "/$MODE"]`,
		"VOLUME /z",
		"USER ${NOBODY:-app}:7",
		"WORKDIR sub/../app/",
		"STOPSIGNAL SIGRTMIN+3",
		"HEALTHCHECK --interval=2s --timeout=3s --start-period=4s --start-interval=5s --retries=6 CMD up $MODE",
		"CMD serve $MODE",
		`SHELL ["zsh", "-c"]`,
		"ENTRYPOINT exec init",
		"ONBUILD RUN make",
	)
	equal(t, lastStep(plan).Config, vm.Config{
		Hardware: vm.Hardware{OS: api.Linux, Arch: api.AMD64, CPUs: 3},
		Agent:    true,
		Process: vm.Process{
			User:       "app:7",
			Env:        []string{"PATH=/a b:/opt/bin", "MODE=test", "OLD=live", "LEGACY=two words"},
			Dir:        "/srv/app",
			Entrypoint: []string{"zsh", "-c", "exec init"},
			Cmd:        []string{"bash", "-ec", "serve $MODE"},
		},
		Container: vm.Container{
			ExposedPorts: []string{"10/udp", "443/tcp", "80/tcp", "9/udp"},
			Volumes:      []string{"/test", "/z"},
			StopSignal:   "SIGRTMIN+3",
			Healthcheck: &vm.Healthcheck{
				Test:     []string{"CMD-SHELL", "up $MODE"},
				Interval: 2 * time.Second, Timeout: 3 * time.Second,
				StartPeriod: 4 * time.Second, StartInterval: 5 * time.Second, Retries: 6,
			},
			Shell:   []string{"zsh", "-c"},
			OnBuild: []string{"RUN make"},
			Author:  "A Person <a@example.com>",
		},
		Labels: map[string]string{"a b": "test", "vendor": "me"},
	})
	base, _ := resolve(t.Context(), dockerfile.Image{Name: "server"})
	equal(t, plan.Stages[0].Steps[0], dockerfile.Step{Line: 1, Text: "FROM server", Config: base})
	equal(t, plan.Stages[0].Steps[10].Mkdir, &dockerfile.Mkdir{Path: "/srv/app", User: "app:7"})
}

func TestEntrypointResetsOnlyAnInheritedCmd(t *testing.T) {
	cmd := func(all ...string) []string { return lastStep(planOf(t, all...)).Config.Process.Cmd }
	equal(t, cmd("FROM server", `ENTRYPOINT ["x"]`), nil)
	equal(t, cmd("FROM server", `CMD ["own"]`, `ENTRYPOINT ["x"]`), []string{"own"})
	equal(t, cmd("FROM server AS a", `CMD ["own"]`, "FROM a", `ENTRYPOINT ["x"]`), nil)
}

func TestScratch(t *testing.T) {
	plan := planWith(t, dockerfile.Options{Arch: api.ARM64, HostArch: api.AMD64}, "FROM scratch", "WORKDIR /")
	equal(t, plan.Stages[0].From.IsZero(), true)
	equal(t, lastStep(plan), dockerfile.Step{Line: 2, Text: "WORKDIR /", Config: vm.Config{
		Hardware: vm.Hardware{OS: api.Linux, Arch: api.ARM64, Boot: vm.BootKernel},
		Agent:    true,
		Process:  vm.Process{Dir: "/", Env: []string{defaultPath}},
	}})
}

func TestScopeOfArguments(t *testing.T) {
	for name, c := range map[string]struct{ text, buildArgs, want []string }{
		"a global needs an ARG in the stage": {
			text: []string{"ARG A=1 B=2$A", "FROM x", "ARG B"},
			want: []string{"B=21"},
		},
		"the caller wins, and the default is not read": {
			text:      []string{"FROM x", "ARG A=${UNSET:?} B=b C"},
			buildArgs: []string{"A=old", "A=$given", "B="},
			want:      []string{"A=$given", "B="},
		},
		"a stage inherits from its base, and from no other": {
			text: []string{"FROM x AS a", "ARG A=1", "FROM x AS b", "ARG B=1", "FROM a", "COPY --from=b / /"},
			want: []string{"A=1"},
		},
		"the later of ARG and ENV wins": {
			text: []string{"FROM x", "ENV A=env", "ARG A=arg B=arg", "ENV B=env"},
			want: []string{"A=arg", "B=env"},
		},
		"the ENV of a base wins over its ARG": {
			text: []string{"FROM x AS a", "ENV A=env", "ARG A=arg", "FROM a"},
			want: []string{"A=env"},
		},
		"automatic arguments": {
			text:      []string{"FROM x AS final", "ARG TARGETPLATFORM BUILDARCH TARGETOS TARGETSTAGE"},
			buildArgs: []string{"TARGETOS=other"},
			want: []string{
				"TARGETPLATFORM=linux/amd64", "BUILDARCH=amd64", "TARGETOS=other", "TARGETSTAGE=final",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan := planWith(t, withArgs(c.buildArgs...), append(c.text, "RUN true")...)
			equal(t, lastStep(plan).Run.Env, append([]string{defaultPath}, c.want...))
			equal(t, plan.Warnings, nil)
		})
	}
}

func TestArgumentsStayOutOfTheImage(t *testing.T) {
	plan := planWith(t, withArgs("https_proxy=p", "HTTPS_PROXY=q", "VERSIONS=2", "OTHER=1"),
		"FROM x", "ARG OTHER", "FROM x", "ARG VERSION=1", "RUN true")
	step := lastStep(plan)
	equal(t, step.Run.Env, []string{defaultPath, "VERSION=1"})
	equal(t, step.Run.ProxyEnv, []string{"HTTPS_PROXY=p", "https_proxy=p"})
	equal(t, step.Config.Process.Env, []string{defaultPath})
	equal(t, plan.Warnings, []string{
		`The build argument "VERSIONS" is not used, because no ARG declares it. Did you mean VERSION?`,
	})
}

func TestOnlyWhatTheTargetNeedsIsPlanned(t *testing.T) {
	text := []string{
		"ARG TAG=1",
		"FROM --platform=$BUILDPLATFORM compiler:$TAG AS Build",
		"FROM --platform=linux/s390x missing AS base-s390x",
		"FROM runtime AS base-arm64",
		"FROM runtime",
		"FROM base-$TARGETARCH AS final",
		"COPY --from=3 /a /a",
		"RUN --mount=from=BUILD,target=/b --mount=from=tools,target=/t true",
		"FROM missing AS debug",
	}
	options := dockerfile.Options{Target: "FINAL", Arch: api.ARM64, HostArch: api.AMD64}
	file, err := dockerfile.Parse("Dockerfile", []byte(lines(text...)))
	if err != nil {
		t.Fatal(err)
	}
	images, err := file.Images(options)
	equal(t, err, nil)
	equal(t, images, []dockerfile.Image{
		{Name: "runtime", Arch: api.ARM64}, {Name: "compiler:1", Arch: api.AMD64}, {Name: "tools", Arch: api.ARM64},
	})

	var resolved []dockerfile.Image
	record := func(ctx context.Context, image dockerfile.Image) (vm.Config, error) {
		resolved = append(resolved, image)
		return resolve(ctx, image)
	}
	plan, err := file.Plan(t.Context(), options, record)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, resolved, images)
	equal(t, stageNames(plan), []string{"base-arm64", "3", "build", "final"})
	equal(t, []api.Arch{plan.Stages[2].Arch, plan.Stages[3].Arch}, []api.Arch{api.AMD64, api.ARM64})
	equal(t, plan.Stages[3].From.Stage == plan.Stages[0], true)
	equal(t, lastStep(plan).Run.Mounts[0].From.Stage == plan.Stages[2], true)
	equal(t, lastStep(plan).Run.Mounts[1].From, dockerfile.Source{Image: images[2]})
}

func TestStageMayHaveTheNameOfItsImage(t *testing.T) {
	plan := planOf(t, "FROM node AS node", "FROM node")
	equal(t, plan.Stages[0].From, dockerfile.Source{Image: dockerfile.Image{Name: "node"}})
	equal(t, plan.Stages[1].From.Stage == plan.Stages[0], true)
}

func TestOnBuildRunsOnceInTheChild(t *testing.T) {
	plan := planOf(t,
		"FROM x AS tools",
		"FROM x AS parent",
		"ONBUILD COPY --from=tools <<END /note",
		"hello",
		"END",
		"FROM parent AS child",
		"FROM child",
	)
	equal(t, stageNames(plan), []string{"parent", "tools", "child", "3"})
	trigger := plan.Stages[2].Steps[1]
	equal(t, trigger.Line, 6)
	equal(t, trigger.Text, "ONBUILD COPY --from=tools <<END /note")
	equal(t, trigger.Copy.Documents, []dockerfile.Document{{Name: "END", Content: "hello\n"}})
	equal(t, trigger.Config.Container.OnBuild, nil)
	equal(t, len(plan.Stages[3].Steps), 1)
}

func TestOnBuildOfAnImage(t *testing.T) {
	plan := planWith(t, withArgs("LEVEL=2"), "FROM scratch AS tools", "FROM triggers", "ENV OWN=$SEEN")
	equal(t, stageNames(plan), []string{"tools", "1"})
	equal(t, lastStep(plan).Config.Process.Env, []string{defaultPath, "SEEN=2", "OWN=2"})
	equal(t, plan.Warnings, nil)

	// The image that the trigger names is accepted once the Dockerfile shows it.
	plan = planOf(t, "FROM triggers", "RUN --mount=from=tools,target=/mnt true")
	equal(t, plan.Stages[0].Steps[3].Copy.From.Image.Name, "tools")
}

func TestWarnings(t *testing.T) {
	plan := planOf(t, "FROM x AS a", `RUN a \`, "", " b", "FROM --platform=linux/amd64 only-arm AS a")
	equal(t, plan.Warnings, []string{
		"Dockerfile:4: The instruction that ends here goes on after an empty line.",
		`Dockerfile:5: An earlier stage is also named "a".`,
		`The image "only-arm" is for arm64, and not for amd64.`,
	})
	equal(t, plan.Stages[0].Arch, api.ARM64)
}

func TestStepsShareNoLists(t *testing.T) {
	steps := planOf(t, "FROM server", "HEALTHCHECK NONE", "RUN a", "RUN b").Stages[0].Steps
	changed := steps[2]
	changed.Config.Process.Env[0] = "changed"
	changed.Config.Labels["vendor"] = "changed"
	changed.Config.Container.Healthcheck.Test[0] = "changed"
	changed.Run.Env[0] = "changed"
	equal(t, steps[3].Config, steps[1].Config)
	equal(t, steps[3].Config.Process.Env[0], "PATH=/opt/bin")
	equal(t, steps[3].Config.Labels["vendor"], "someone")
	equal(t, steps[3].Config.Container.Healthcheck.Test, []string{"NONE"})
	equal(t, steps[3].Run.Env[0], "PATH=/opt/bin")
}

func TestAnImageThatIsNotFoundMayBeAStage(t *testing.T) {
	_, err := tryPlan(lines("FROM a AS misting", "FROM b", "COPY --from=missing /a /a"), withArgs())
	refused(t, err, api.CodeNotFound, "Dockerfile:3: no such image Did you mean the stage misting? Pull it.")
	_, err = tryPlan(lines("FROM missing AS missing"), withArgs())
	refused(t, err, api.CodeNotFound, "no such image Pull it.")
}
