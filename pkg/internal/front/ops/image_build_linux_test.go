package ops_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/tests/rig"
)

// These Dockerfiles change no file, so they need no builder.

func inline(image, text string) api.ImageBuildArgs {
	return api.ImageBuildArgs{Image: image, DockerfileText: text}
}

func TestABuildReplacesOnlyBuiltImagesUnasked(t *testing.T) {
	d := newDesk(t, "echo 'FROM default' > Containerfile")
	machinetest.Running(t, d.host, "dev")
	doAt(d, api.ImageCommit, api.ImageCommitArgs{Name: "dev", NewImageArgs: api.NewImageArgs{Image: "work"}})
	refusedAt(d, api.CodeAlreadyExists, api.ImageBuild, api.ImageBuildArgs{Image: "work"})
	refusedAt(d, api.CodeAlreadyExists, api.ImageBuild, api.ImageBuildArgs{Image: "app", OtherNames: []string{"work"}})
	doAt(d, api.ImageBuild, api.ImageBuildArgs{Image: "work", Replace: true})

	idOf := func() string {
		image, err := d.host.Images.GetLocal("work")
		rig.Must(t, err)
		return image.ID
	}
	first := idOf()
	doAt(d, api.ImageBuild, api.ImageBuildArgs{Image: "work:latest"})
	rig.Equal(t, "an image that is up to date", idOf(), first)
	doAt(d, api.ImageBuild, inline("work", "FROM default\nENV A=b"))
	rig.Equal(t, "it was replaced", idOf() != first, true)

	agent := d.asAgent(config.DefaultProfile)
	refusedAt(agent, api.CodeApprovalRequired, api.ImageBuild, inline("work", "FROM default"))
	doAt(agent, api.ImageBuild, inline("own", "FROM work"))
	doAt(agent, api.ImageBuild, inline("own", "FROM own\nUSER app"))
}

func TestAnAgentCannotPlantAnImageUnderAPublicName(t *testing.T) {
	agent := newDesk(t, "true").asAgent(config.SandboxProfile)
	for _, name := range []string{"python:3.13", "Node", "docker.io/library/debian", "astral/uv", "ghcr.io/me/app:1"} {
		refusedAt(agent, api.CodeApprovalRequired, api.ImageBuild, inline(name, "FROM default"))
	}
	doAt(agent, api.ImageBuild, inline("python-tests:1", "FROM default"))
}

func TestADockerfileIsNotQuotedToWhoMayNotReadIt(t *testing.T) {
	d := newDesk(t, "echo TOKEN_IS_PRIVATE > .env; echo .env > .gitignore")
	outside := filepath.Join(t.TempDir(), "Dockerfile")
	rig.Must(t, os.WriteFile(outside, []byte("TOKEN_IS_PRIVATE"), 0o600))
	rig.Must(t, os.Symlink(outside, filepath.Join(d.dir, "Dockerfile")))
	for _, test := range []struct {
		args api.ImageBuildArgs
		code api.Code
	}{
		{api.ImageBuildArgs{Dockerfile: ".env"}, api.CodeApprovalRequired},
		{api.ImageBuildArgs{Dockerfile: outside}, api.CodeDenied},
		{api.ImageBuildArgs{Context: filepath.Dir(outside)}, api.CodeDenied},
		{api.ImageBuildArgs{}, api.CodeDenied},
	} {
		test.args.Image = "app"
		_, err := tryAt(d.asAgent(config.DefaultProfile), api.ImageBuild, test.args)
		if !errdefs.Is(err, test.code) || strings.Contains(err.Error(), "PRIVATE") {
			t.Errorf("%+v: got %v, want %s", test.args, err, test.code)
		}
	}
	_, err := tryAt(d, api.ImageBuild, api.ImageBuildArgs{Image: "app"})
	rig.Contains(t, err.Error(), "TOKEN_IS_PRIVATE")
}

func TestAnAgentCannotWidenTheNetworkOfAVMByBuildingOnIt(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "vault", MachineArgs: api.MachineArgs{Net: "none"}})
	agent := d.asAgent(config.DefaultProfile)
	public := api.MachineArgs{Net: "public"}

	widened := inline("copy", "FROM default\nRUN --mount=from=vault,target=/vault true")
	widened.MachineArgs = public
	refusedAt(agent, api.CodeApprovalRequired, api.ImageBuild, widened)

	doAt(agent, api.ImageBuild, inline("copy", "FROM vault"))
	refusedAt(agent, api.CodeApprovalRequired, api.VMCreate, api.CreateArgs{Name: "a", Image: "copy", MachineArgs: public})
	widened.DockerfileText = "FROM copy"
	refusedAt(agent, api.CodeApprovalRequired, api.ImageBuild, widened)

	doAt(d, api.ImageBuild, inline("trap", "FROM default\nONBUILD COPY --from=vault / /"))
	refusedAt(agent, api.CodeUnsupported, api.ImageBuild, inline("copy", "FROM trap"))
}

func TestABuildRefusesWhatItCannotUse(t *testing.T) {
	d := newDesk(t, "mkdir empty; mkfifo pipe; echo 'FROM default' > Dockerfile")
	for _, test := range []struct {
		args api.ImageBuildArgs
		code api.Code
	}{
		{api.ImageBuildArgs{Context: "empty"}, api.CodeNotFound},
		{api.ImageBuildArgs{Context: "Dockerfile"}, api.CodeNotFound},
		{api.ImageBuildArgs{Dockerfile: "pipe"}, api.CodeNotFound},
		{api.ImageBuildArgs{Dockerfile: "Dockerfile", DockerfileText: "FROM default"}, api.CodeInvalidArgument},
		{api.ImageBuildArgs{MachineArgs: api.MachineArgs{Display: "800x600"}}, api.CodeUnsupported},
		{api.ImageBuildArgs{Dockerfile: "FROM default\nRUN true"}, api.CodeInvalidArgument},
		{inline("", "FROM default\nRUN true\nRUN --mount=type=ssh true"), api.CodeUnsupported},
	} {
		test.args.Image = "app"
		refusedAt(d, test.code, api.ImageBuild, test.args)
	}
}

func TestEachKindOfPruneClearsTheBuildCache(t *testing.T) {
	d := newDesk(t, "true")
	for _, all := range []bool{false, true} {
		built := doAt(d, api.ImageBuild, inline("app", "FROM default"))
		rig.Equal(t, "cached", built.Steps[0].Cached, false)
		doAt(d, api.HostPrune, api.PruneArgs{All: all})
		rig.Equal(t, "items that are left", len(d.host.Home.BuildCache().Items()), 0)
	}
}

func TestASettingIsCachedOnlyIfItsValueIsTheSame(t *testing.T) {
	d := newDesk(t, "true")
	isCached := func(version string) bool {
		args := inline("app", "FROM default\nARG VERSION\nLABEL version=$VERSION")
		args.BuildArgs = []string{"VERSION=" + version}
		return doAt(d, api.ImageBuild, args).Steps[2].Cached
	}
	isCached("1")
	rig.Equal(t, "with the same value", isCached("1"), true)
	rig.Equal(t, "with another", isCached("2"), false)
}

func TestBuildsOfOneNameCanEndTogether(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d, api.ImageBuild, inline("first", "FROM default"))
	var builds errgroup.Group
	for i := range 8 {
		builds.Go(func() error {
			_, err := tryAt(d, api.ImageBuild, inline("app", fmt.Sprint("FROM default\nENV A=", i)))
			return err
		})
	}
	rig.Must(t, builds.Wait())
}

func TestAnImageHasTheDiskSizeThatWasAskedFor(t *testing.T) {
	d := newDesk(t, "true")
	for _, size := range []int{100 << 10, 50 << 10} {
		args := inline("app", "FROM default")
		args.DiskMB = size
		doAt(d, api.ImageBuild, args)
		image, err := d.host.Images.GetLocal("app")
		rig.Must(t, err)
		rig.Equal(t, "its size", image.Config.DiskMB, size)
	}
}

func TestAllNamesOfABuildAreOneImage(t *testing.T) {
	d := newDesk(t, "true")
	args := inline("app", "FROM scratch")
	args.OtherNames = []string{"app:1"}
	doAt(d, api.ImageBuild, args)
	inspected := doAt(d, api.ImageInspect, api.ImageInspectArgs{Image: "app"})
	rig.Equal(t, "its other names", strings.Join(inspected.OtherNames, " "), "app:1")
}

func TestAWrongNameInADockerfileHasItsLine(t *testing.T) {
	d := newDesk(t, "true")
	_, err := tryAt(d, api.ImageBuild, inline("app", "FROM default AS tools\nFROM default\nCOPY --from=Tool! /a /a"))
	rig.Contains(t, err.Error()+errdefs.From(err).Hint, "Dockerfile:3", "Did you mean the stage tools?")
}

func TestAPersonIsToldOfABaseThatAnAgentHasMade(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d.asAgent(config.DefaultProfile), api.ImageBuild, inline("tools:3", "FROM default"))
	built := doAt(d, api.ImageBuild, inline("app", "FROM tools:3"))
	rig.Contains(t, strings.Join(built.Notices, " "), "tools:3", "an agent has made")
}

func TestACopyWithoutAContextSaysSo(t *testing.T) {
	_, err := tryAt(newDesk(t, "touch a"), api.ImageBuild, inline("app", "FROM scratch\nCOPY a /"))
	rig.Contains(t, err.Error(), "the build has no context")
}

func TestOnlyCredentialFilesThatABuildWouldHaveAreNamed(t *testing.T) {
	d := newDesk(t, "echo A=b > .env; echo key > .netrc; echo .env > .dockerignore; echo 'FROM scratch' > Dockerfile")
	built := doAt(d.asAgent(config.DefaultProfile), api.ImageBuild, api.ImageBuildArgs{Image: "app"})
	rig.Contains(t, strings.Join(built.Notices, " "), `files: ".netrc".`)
}
