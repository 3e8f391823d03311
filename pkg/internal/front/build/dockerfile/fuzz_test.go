package dockerfile_test

import (
	"context"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// samples are instructions that refer to each other in many ways.
var samples = []string{
	"FROM server AS a", "FROM a AS b", "FROM --platform=$BUILDPLATFORM triggers", "FROM scratch AS tools",
	"ARG A=${B:-x} B", "ENV B=${A//x/$A} C='$A'", "LABEL l=${A%x}", "WORKDIR ../$A", "USER $A",
	"EXPOSE 1-3/udp", "VOLUME /v", "STOPSIGNAL 9", `SHELL ["sh"]`, "CMD c", `ENTRYPOINT ["e"]`,
	"HEALTHCHECK --retries=1 CMD h", "MAINTAINER m", "# check=skip=all",
	"COPY --from=a --chmod=u+x a* ./$A", "COPY --from=0 --parents a /", "COPY --from=scratch / /",
	"COPY <<-E /e\n\t$A\n\tE", "ADD --unpack https://example.com/$A .", "ONBUILD COPY --from=tools a b",
	"ONBUILD RUN <<E\n#!/bin/sh\nE", "RUN --mount=from=b,target=m --mount=type=secret,id=s,env=S true",
	"RUN --mount=type=cache,from=other,target=/c$A --network=none cat <<E\nE",
}

func FuzzPlan(f *testing.F) {
	for _, sample := range samples {
		f.Add(lines("# syntax=docker/dockerfile:1", "FROM x AS a", "FROM a AS b", "FROM b", sample), "A=1")
	}
	f.Fuzz(func(t *testing.T, text, buildArg string) {
		checkPromises(t, text, withArgs(buildArg))
	})
}

func TestRandomDockerfiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		body := rapid.SliceOfN(rapid.SampledFrom(samples), 0, 20).Draw(t, "instructions")
		checkPromises(t, "FROM x\n"+lines(body...), withArgs())
	})
}

// checkPromises holds any input to what the builder and the permission gate rely on.
func checkPromises(t rapid.TB, text string, options dockerfile.Options) {
	file, err := dockerfile.Parse("Dockerfile", []byte(text))
	if err != nil {
		checkRefusal(t, err)
		return
	}
	images, _ := file.Images(options)
	listedOnly := func(ctx context.Context, image dockerfile.Image) (vm.Config, error) {
		if !slices.Contains(images, image) {
			t.Fatalf("Plan resolves %v, which is not among %v", image, images)
		}
		return resolve(ctx, image)
	}
	plan, err := file.Plan(context.Background(), options, listedOnly)
	if err != nil {
		checkRefusal(t, err)
		return
	}
	if again, _ := file.Plan(context.Background(), options, listedOnly); !reflect.DeepEqual(plan, again) {
		t.Fatalf("a second plan differs from the first")
	}
	for i, stage := range plan.Stages {
		sources, paths := usesOf(stage)
		for _, source := range sources {
			isEarlier := slices.Contains(plan.Stages[:i], source.Stage)
			if !source.IsZero() && !isEarlier && !slices.Contains(images, source.Image) {
				t.Fatalf("stage %s uses %+v, which is neither earlier nor listed", stage.Name, source)
			}
		}
		for _, name := range paths {
			if name != "" && name != path.Join("/", name) {
				t.Fatalf("%q is not clean and absolute", name)
			}
		}
	}
}

func checkRefusal(t rapid.TB, err error) {
	if errdefs.Is(err, api.CodeInternal) {
		t.Fatalf("the error has no class: %v", err)
	}
}

func usesOf(stage *dockerfile.Stage) (sources []dockerfile.Source, paths []string) {
	sources = append(sources, stage.From)
	for _, step := range stage.Steps {
		switch {
		case step.Copy != nil:
			sources = append(sources, step.Copy.From)
			paths = append(paths, strings.TrimSuffix(step.Copy.Dest, "/"))
		case step.Mkdir != nil:
			paths = append(paths, step.Mkdir.Path)
		case step.Run != nil:
			paths = append(paths, step.Run.Dir)
			for _, mount := range step.Run.Mounts {
				sources = append(sources, mount.From)
				paths = append(paths, mount.Target, mount.Path)
			}
		}
	}
	return sources, paths
}
