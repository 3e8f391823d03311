package folderwatch

import (
	"os"
	"slices"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPathsBecomeEvents(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(dir+"/sub", 0o700))
	must(t, os.Mkdir(dir+"/other", 0o700))
	must(t, os.WriteFile(dir+"/f", nil, 0o600))
	must(t, os.Symlink("sub", dir+"/link"))
	top, _ := idAt(dir)
	sub, _ := idAt(dir + "/sub")
	for name, c := range map[string]struct {
		path  string
		flags uint32
		want  []Event
		lost  bool
	}{
		"written":          {"/f", flagModified, []Event{{top, "f", Content | Closed}}, false},
		"moved in":         {"/f", flagRenamed, []Event{{top, "f", Appeared}}, false},
		"moved out":        {"/sub/g", flagRenamed, []Event{{sub, "g", Vanished}}, false},
		"made again":       {"/f", flagCreated | flagRemoved, []Event{{top, "f", Appeared}}, false},
		"made and deleted": {"/g", flagCreated | flagRemoved, []Event{{top, "g", Vanished}}, false},
		"not added":        {"/other/g", flagRemoved, nil, false},
		"in a deleted one": {"/gone/g", flagRemoved, nil, false},
		"the top's mode":   {"/", flagChangeOwner, []Event{{top, "", Attributes}}, false},
		"a folder's mode":  {"/sub", flagInodeMetaMod, []Event{{top, "sub", Attributes}, {sub, "", Attributes}}, false},
		"a link":           {"/link", flagRenamed, []Event{{top, "link", Appeared}}, false},
		"an added moves":   {"/sub", flagRenamed, []Event{{top, "sub", Appeared}}, true},
		"another moves":    {"/other", flagRenamed, []Event{{top, "other", Appeared}}, false},
		"must scan":        {"/sub/", flagMustScanSubDirs, nil, true},
		"dropped":          {"/", flagKernelDropped, nil, true},
		"mounted":          {"/sub", flagMount, nil, true},
	} {
		queue := newPathQueue()
		queue.put(pathEvent{dir + c.path, c.flags})
		got, lost := folderSet{top: true, sub: true}.drain(queue)
		if !slices.Equal(got, c.want) || lost != c.lost {
			t.Errorf("%s: got %v, lost %v; want %v, %v", name, got, lost, c.want, c.lost)
		}
	}
}

func TestAFullQueueLosesEventsButNotAMoveOfTheTop(t *testing.T) {
	dir := t.TempDir()
	top, _ := idAt(dir)
	folders, queue := folderSet{top: true}, newPathQueue()
	overfill := func() {
		for range maxEvents + 1 {
			queue.put(pathEvent{dir + "/f", flagRemoved})
		}
	}
	overfill()
	if events, lost := folders.drain(queue); len(events) != maxEvents || !lost {
		t.Errorf("%d events, lost %v", len(events), lost)
	}
	if events, lost := folders.drain(queue); events != nil || lost {
		t.Errorf("a second drain has %d events, lost %v", len(events), lost)
	}
	overfill()
	queue.put(pathEvent{dir, flagRootChanged})
	events, lost := folders.drain(queue)
	if !slices.Equal(events, []Event{{top, "", Unwatched}}) || !lost || len(folders) > 0 {
		t.Errorf("%d events, lost %v, still watched: %v", len(events), lost, folders)
	}
}

func TestWaitingForPathsTakesNothingAndEndsWithClose(t *testing.T) {
	queue := newPathQueue()
	go queue.put(pathEvent{"/f", flagCreated})
	must(t, queue.wait())
	must(t, queue.wait())
	if events, _ := queue.take(); len(events) != 1 {
		t.Errorf("got %v", events)
	}
	go queue.close()
	if queue.wait() == nil {
		t.Error("wait did not fail after close")
	}
}
