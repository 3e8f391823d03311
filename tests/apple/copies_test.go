//go:build linux

package apple

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

// copiesOfMacOS uses guests in which nothing runs.
func copiesOfMacOS(t *testing.T, m mac) {
	m.Change(func(s *framework.Settings) { s.Release = "26.4" })
	m.Run(create("base", writeImage(t, framework.Image{Release: "26.4"}), "--start")...)
	copiesKeepTheIdentifier(t, m)
	snapshotHasWhatTheSaveWrote(t, m)
}

func copiesKeepTheIdentifier(t *testing.T, m mac) {
	m.Run("clone", "base", "clone", "--start")
	// They share an identifier, and yet each can restore its own memory.
	for _, name := range []string{"base", "clone"} {
		m.Run("suspend", name)
		m.Run("start", name)
		rig.Equal(t, name+" was restored", m.Info(name).Restored, true)
	}
	m.Run("stop", "--force", "clone")

	m.Run("image", "commit", "clone", "golden")
	m.Run("create", "from-image", "--image", "golden", "--start")
	m.Run("stop", "--force", "from-image")

	// A fork has all of its source's identity, and boots beside it once its memory is gone.
	m.Run("snapshot", "base", "running")
	m.Run("suspend", "base")
	m.Run("clone", "base@running", "fork", "--start")
	m.Run("stop", "--force", "base")
	m.Run("start", "base")
	m.Run("suspend", "fork")
	m.Run("start", "fork")

	rig.Equal(t, "the boots into Setup Assistant", strings.Join(m.Notes("setup-assistant"), " "), "")
}

func snapshotHasWhatTheSaveWrote(t *testing.T, m mac) {
	m.Change(func(s *framework.Settings) { s.SaveWrites = true })
	m.Run("snapshot", "base", "late")
	dir := filepath.Join(m.Info("base").Dir, "snapshots", "late")
	for _, pattern := range []string{"*.raw", "*.nvram"} {
		file, err := os.Open(rig.Glob(t, filepath.Join(dir, pattern))[0])
		must(t, err)
		start := make([]byte, len(framework.LateWrite))
		_, err = file.Read(start)
		must(t, err)
		must(t, file.Close())
		rig.Equal(t, "the start of "+pattern, string(start), framework.LateWrite)
	}
}

// forkOverAnUnsteadyVsock clones the running VM web as fork, and starts that.
func forkOverAnUnsteadyVsock(t *testing.T, m mac) {
	m.Change(func(s *framework.Settings) { s.UnsteadyVsock = true })
	m.Run("clone", "web", "fork", "--start")
	m.Change(func(s *framework.Settings) { s.UnsteadyVsock = false })
	expect(t, m.Sh("web", "hostname"), "web")
}
