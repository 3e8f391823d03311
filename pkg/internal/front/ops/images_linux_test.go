package ops_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/tests/rig"
)

// imageDesk has the VM "box", and a registry on loopback that also stands in for Docker Hub.
type imageDesk struct {
	*desk
	registry string
	requests *atomic.Int32
}

func newImageDesk(t *testing.T) imageDesk {
	t.Helper()
	requests := new(atomic.Int32)
	honest := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requests.Add(1)
		honest.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	d := imageDesk{desk: newDesk(t, "true"), registry: server.Listener.Addr().String(), requests: requests}
	t.Setenv("MIRAGE_REGISTRY_MIRROR", d.registry)
	doAt(d.desk, api.VMCreate, api.CreateArgs{Name: "box"})
	return d
}

// commit makes an image that can be told from others by its user.
func (d imageDesk) commit(image, user string) {
	d.t.Helper()
	doAt(d.desk, api.ImageCommit, api.ImageCommitArgs{Name: "box", NewImageArgs: api.NewImageArgs{Image: image}, User: user})

	// With the fake driver's kernel, as the default image has it, its VMs need no download.
	made, err := d.host.Images.GetLocal(image)
	rig.Must(d.t, err)
	made.Files.Kernel = "fake.kernel"
	rig.Must(d.t, os.WriteFile(filepath.Join(made.Dir, made.Files.Kernel), nil, 0o600))
	rig.Must(d.t, hostfs.WriteJSON(filepath.Join(made.Dir, "bundle.json"), made))
}

func (d imageDesk) publish(repository, user string) (reference string) {
	d.t.Helper()
	image, err := random.Image(10, 1)
	rig.Must(d.t, err)
	image, err = mutate.Config(image, v1.Config{User: user})
	rig.Must(d.t, err)
	target, err := name.ParseReference(d.registry + "/" + repository)
	rig.Must(d.t, err)
	rig.Must(d.t, remote.Write(target, image))
	return target.String()
}

func (d imageDesk) inspect(image string) api.ImageInspectResult {
	d.t.Helper()
	return doAt(d.desk, api.ImageInspect, api.ImageInspectArgs{Image: image})
}

func (d imageDesk) tag(image, newName string) {
	d.t.Helper()
	doAt(d.desk, api.ImageTag, api.ImageTagArgs{Image: image, NewImage: newName})
}

func (d imageDesk) imageNames() string {
	d.t.Helper()
	var names []string
	for _, image := range doAt(d.desk, api.ImageList, api.ImageListArgs{}).Images {
		names = append(names, image.Name)
	}
	return strings.Join(names, " ")
}

func deletion(image string) api.ImageDeleteArgs {
	return api.ImageDeleteArgs{Image: image, Confirm: true}
}

func TestALocalNameWinsWithoutARequest(t *testing.T) {
	d := newImageDesk(t)
	for i, image := range []string{"box:latest", "app:v1", "app:V1", "me/app", "ghcr.io/me/app:1"} {
		d.commit(image, fmt.Sprint("user", i))
	}
	rig.Equal(t, "the list", d.imageNames(), "app:V1 app:v1 box default ghcr.io/me/app:1 me/app:latest")
	for i, source := range []string{"box:latest", "APP:v1", "app:V1", "docker.io/me/app:latest", "ghcr.io/me/app:1"} {
		made := fmt.Sprint("vm", i)
		doAt(d.desk, api.VMCreate, api.CreateArgs{Name: made, Image: source})
		rig.Equal(t, source, doAt(d.desk, api.VMInfo, api.InfoArgs{Name: made}).User, fmt.Sprint("user", i))
	}
	doAt(d.desk, api.VMCreate, api.CreateArgs{Name: "plain", Image: "default:latest"})
	pushed := doAt(d.desk, api.ImagePush, api.ImagePushArgs{Image: "me/app", DryRun: true})
	rig.Equal(t, "where a push goes", pushed.Reference, "me/app:latest")
	refusedAt(d.desk, api.CodeInvalidArgument, api.ImagePush, api.ImagePushArgs{Image: "app:v1"})
	for _, taken := range []string{"box", "docker.io/me/app", "default:latest"} {
		args := api.ImageCommitArgs{Name: "box", NewImageArgs: api.NewImageArgs{Image: taken}}
		refusedAt(d.desk, api.CodeAlreadyExists, api.ImageCommit, args)
	}
	rig.Equal(t, "requests", d.requests.Load(), 0)

	for source, want := range map[string]string{"app:2": "app:V1, app:v1", "app": "app:V1", "me/apq": "me/app:latest"} {
		_, err := tryAt(d.desk, api.VMCreate, api.CreateArgs{Name: "missing", Image: source})
		rig.Equal(t, source, errdefs.From(err).Code, api.CodeNotFound)
		rig.Contains(t, errdefs.From(err).Hint, want)
	}
}

func TestAPullTakesALocalNameAndLosesNoImage(t *testing.T) {
	d := newImageDesk(t)
	ref := d.publish("app:1", "remote")
	pull := api.ImagePullArgs{Reference: ref}
	digest := doAt(d.desk, api.ImagePull, pull).Digest
	refusedAt(d.asAgent("sandbox"), api.CodeApprovalRequired, api.ImageBuild, inline(ref, "FROM scratch"))
	d.commit(ref, "local")
	rig.Equal(t, "under the name", d.inspect(ref).User, "local")
	pinned := d.registry + "/app@" + digest
	rig.Equal(t, "the list", d.imageNames(), ref+" "+pinned+" default")
	rig.Equal(t, "under the digest", d.inspect(pinned).User, "remote")

	refusedAt(d.asAgent("sandbox"), api.CodeDenied, api.ImagePull, pull)
	refusedAt(d.asAgent("default"), api.CodeApprovalRequired, api.ImagePull, pull)
	keptAs := fmt.Sprintf("%s/app:replaced-%.8s", d.registry, d.inspect(ref).ID)
	rig.Contains(t, doAt(d.desk, api.ImagePull, pull).Notices[0], keptAs)
	rig.Equal(t, "after the pull", d.inspect(ref).User+" "+d.inspect(keptAs).User, "remote local")

	d.tag(keptAs, ref)
	doAt(d.desk, api.ImagePull, pull)
	rig.Equal(t, "with another name", d.imageNames(), ref+" "+keptAs+" default")
}

func TestATagMovesButDestroysNothingUnasked(t *testing.T) {
	d := newImageDesk(t)
	d.commit("app:1", "one")
	d.commit("app:2", "two")
	doAt(d.desk, api.VMCreate, api.CreateArgs{Name: "user", Image: "app:1"})
	d.tag("app:1", "app")
	d.tag("app:1", "app:latest")
	rig.Equal(t, "its other names", fmt.Sprint(d.inspect("app").OtherNames), "[app:1]")
	rig.Equal(t, "its VMs", fmt.Sprint(d.inspect("app").UsedBy), "[user]")
	rig.Equal(t, "those of an image with the same disk", len(d.inspect("app:2").UsedBy), 0)

	move := api.ImageTagArgs{Image: "app:2", NewImage: "app"}
	refusedAt(d.asAgent("default"), api.CodeApprovalRequired, api.ImageTag, move)
	doAt(d.desk, api.ImageTag, move)
	rig.Equal(t, "the moved tag", d.inspect("app").User, "two")

	overOnlyName := api.ImageTagArgs{Image: "app:2", NewImage: "app:1"}
	refusedAt(d.desk, api.CodeAlreadyExists, api.ImageTag, overOnlyName)
	d.tag("app:1", "old")
	doAt(d.desk, api.ImageDelete, deletion("app:1"))
	refusedAt(d.desk, api.CodeWrongState, api.ImageDelete, deletion("old"))
	doAt(d.desk, api.ImageTag, api.ImageTagArgs{Image: "app:2", NewImage: "old", Replace: true})
	rig.Equal(t, "the replaced one", d.inspect("old").User, "two")

	ref := d.publish("base:1", "remote")
	doAt(d.desk, api.ImagePull, api.ImagePullArgs{Reference: ref})
	d.tag(ref, ref)
	d.tag(ref, "base")
	doAt(d.desk, api.ImageDelete, deletion(ref))
	d.tag("default", "base") // what it named can be pulled again
	rig.Equal(t, "the list", d.imageNames(), "app app:2 base default old")
}

func TestACommitChangesTheDefaults(t *testing.T) {
	d := newImageDesk(t)
	commit := func(args api.ImageCommitArgs) api.ImageCommitArgs {
		args.Name = "box"
		args.NewImageArgs = api.NewImageArgs{Image: "app", Replace: true}
		return args
	}
	for want, args := range map[string]api.ImageCommitArgs{
		`"" "/root" ["PATH=/bin"] [] ["/bin/sh"]`:                        {},
		`"me" "/root/a" ["PATH=/x" "A="] [] ["/bin/sh"]`:                 {User: "me", Cwd: "a", Env: []string{"A=", "PATH=/x"}},
		`"" "" ["PATH=/bin"] [] []`:                                      {Unset: []string{"cwd", "cmd"}},
		`"" "/root" ["PATH=/bin"] ["tini" "--"] []`:                      {Entrypoint: ` ["tini", "--"]`},
		`"" "/root" ["PATH=/bin"] ["a"] ["b c"]`:                         {Entrypoint: `["a"]`, Cmd: `["b c"]`},
		`"" "/root" ["PATH=/bin"] [] ["/bin/sh" "-c" "[ -f a ] && ./a"]`: {Entrypoint: `[""]`, Cmd: "[ -f a ] && ./a"},
	} {
		doAt(d.desk, api.ImageCommit, commit(args))
		got := d.inspect("app")
		rig.Equal(t, "defaults", fmt.Sprintf("%q %q %q %q %q", got.User, got.Cwd, got.Env, got.Entrypoint, got.Cmd), want)
	}
	doAt(d.desk, api.ImageCommit, commit(api.ImageCommitArgs{Cmd: `["/sbin/init"]`}))
	rig.Equal(t, "init", d.inspect("app").Init, "/sbin/init")
	for _, cmd := range []string{`['a']`, `["a",]`, `[a, b]`, `[1]`, `[ 'a', 'b' ]`, `["\u0000"]`} {
		refusedAt(d.desk, api.CodeInvalidArgument, api.ImageCommit, commit(api.ImageCommitArgs{Cmd: cmd}))
	}
	rig.Equal(t, "the VM's own", doAt(d.desk, api.VMInfo, api.InfoArgs{Name: "box"}).Cwd, "/root")
}
