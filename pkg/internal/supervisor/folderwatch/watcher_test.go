package folderwatch

import (
	"os"
	"slices"
	"testing"
	"time"
)

// On a Mac this is the test of the real FSEvents.
func TestAChangeInASubfolderArrives(t *testing.T) {
	top := t.TempDir()
	must(t, os.Mkdir(top+"/sub", 0o700))
	w := New(top)
	defer w.Close()
	giveUp := time.AfterFunc(time.Minute, w.Close)
	defer giveUp.Stop()

	dir, err := os.Open(top + "/sub")
	must(t, err)
	defer dir.Close()
	id, _ := idAt(dir.Name())
	if !w.Add(int(dir.Fd()), id) {
		t.Fatal("the folder cannot be watched")
	}
	must(t, os.WriteFile(top+"/sub/f", []byte("x"), 0o600))
	for arrived := false; !arrived; {
		must(t, w.Wait())
		events, _ := w.Drain()
		arrived = slices.ContainsFunc(events, func(event Event) bool {
			return event.Folder == id && event.Name == "f" && event.Kind&Content != 0
		})
	}
}
