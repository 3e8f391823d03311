package compat_test

import (
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const startWriters = `for name in a b c d; do
		(i=0; until test -e /run/stop; do i=$((i+1)); echo $i; done >> /work/$name; touch /run/$name) >/dev/null 2>&1 &
	done`

// An old agent cannot hold its mounts, so the supervisor alone keeps a change from repeating.
func TestAReleasesAgentMakesEachChangeOnce(t *testing.T) {
	for _, r := range releases {
		old, h := r.homes(t)
		old.Run("create", "box", "--mount", t.TempDir()+":/work", "--start")
		old.Run("suspend", "box")

		h.Sh("box", startWriters)
		for range 4 {
			h.Run("suspend", "box")
			h.Run("start", "box")
		}
		h.Sh("box", "cd /run; touch stop; until ls a b c d; do sleep 0.1; done")
		rig.Equal(t, "lines out of place", h.Sh("box", "cd /work; test -s a && awk '$1 != FNR' a b c d"), "")
	}
}
