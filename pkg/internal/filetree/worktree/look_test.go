package worktree

import (
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/tests/rig"
)

func TestAStampFromTheMomentOfAWriteIsNotTrusted(t *testing.T) {
	tree, err := Open(gittest.Folder(t, t.TempDir(), "echo 1 > a"), nil)
	rig.Must(t, err)
	defer tree.Close()
	at := place{dir: tree.top(), name: "a"}
	later, err := describe(at, "a", time.Now().Add(time.Minute))
	rig.Must(t, err)
	early, err := describe(at, "a", time.Unix(0, later.Stamp.Changed).Add(time.Millisecond))
	rig.Must(t, err)
	rig.Equal(t, "a later stamp is trusted", later.Unchanged(later), true)
	rig.Equal(t, "an early stamp is trusted", early.Unchanged(early), false)
}
