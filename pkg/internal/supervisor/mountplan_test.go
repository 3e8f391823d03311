package supervisor

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestAnOuterMountKeepsItsInnerOnesReadOnly(t *testing.T) {
	mounts := []vm.Mount{
		{Host: "/app", Guest: "/work"},
		{Host: "/app/a/data", Guest: "/work/data", ReadOnly: true},
		{Host: "/app/app.conf", Guest: "/work/app.conf", ReadOnly: true, IsFile: true},
		{Host: "/app/out", Guest: "/work/out"},
		{Host: "/app/beside", Guest: "/workshop", ReadOnly: true},
		{Host: "/apple", Guest: "/work/other", ReadOnly: true},
	}
	outer := planMounts(mounts)[0]
	rig.Equal(t, "the paths", strings.Join(outer.readOnlyPaths(), " "), "a/data app.conf")
	rig.Equal(t, "it needs a new server without one", outer.equal(planMounts(mounts[:2])[0]), false)
	rig.Equal(t, "others do not matter", outer.equal(planMounts(mounts[:3])[0]), true)
}

func TestNestedMountsHideWhatEitherHides(t *testing.T) {
	both := []string{".env*", "!.env.example"}
	plans := planMounts([]vm.Mount{
		{Host: "/app", Guest: "/work", Hide: append([]string{"data/a", "/work/data/b"}, both...)},
		{Host: "/app/data", Guest: "/work/data", Hide: append([]string{"*.key"}, both...)},
	})
	for i, want := range []map[string]bool{
		{"data/x/y.key": true, "y.key": false, ".env.example": false},
		{"a": true, "b": true, "x/a": false, ".env": true, ".env.example": false},
	} {
		mount, err := plans[i].withSharedHiding()
		rig.Must(t, err)
		hides, err := fileserver.Hides(mount.Hide)
		rig.Must(t, err)
		for path, isHidden := range want {
			rig.Equal(t, mount.Guest+"/"+path+" is hidden", hides(path), isHidden)
		}
	}
}

// The test's guest answers as an agent does that cannot arrange mounts.
func TestAnOlderAgentGetsNothingThatItWouldGetWrong(t *testing.T) {
	g := newMountingGuest(t)
	s := g.supervisor
	work := s.vm.Config.Mounts[0]
	for name, config := range map[string]vm.Config{
		"a single file":  {Mounts: []vm.Mount{work, {Host: g.dir + "/f", Guest: "/f", IsFile: true}}},
		"an inner mount": {Mounts: []vm.Mount{work, {Host: g.dir, Guest: "/work/in"}}},
		"a local folder": {Mounts: []vm.Mount{work}, LocalDirs: []string{"/own"}},
	} {
		s.vm.Config = config
		err := s.mountAll(t.Context(), s.agent.client())
		rig.Equal(t, name, errdefs.Is(err, api.CodeUnsupported), true)
		rig.Contains(t, errdefs.From(err).Hint, "new agent")
	}
}
