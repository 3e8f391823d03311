package autostart

import (
	"os"
	"runtime"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestEachHomeHasALoginItemOfItsOwn(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	install := func(home string) string {
		path, err := Install(home)
		rig.Must(t, err)
		return path
	}
	uninstall := func(home string) string {
		path, err := Uninstall(home)
		rig.Must(t, err)
		return path
	}
	first := install("/homes/first")
	rig.Equal(t, "uninstalling in another home", uninstall("/homes/fir"), "")
	second := install("/homes/100% & more")
	rig.Equal(t, "the items differ", first != second, true)
	rig.Equal(t, "installing again", install("/homes/100% & more"), second)

	rig.Must(t, Move("/homes/first", "/homes/moved"))
	text, err := os.ReadFile(first)
	rig.Must(t, err)
	rig.Contains(t, string(text), homeSetting(runtime.GOOS, "/homes/moved"))

	rig.Must(t, Move("/homes/without", "/homes/still-without"))
	rig.Equal(t, "a home that had none", uninstall("/homes/still-without"), "")
	rig.Equal(t, "the first", uninstall("/homes/moved"), first)
	rig.Equal(t, "the second", uninstall("/homes/100% & more"), second)
}
