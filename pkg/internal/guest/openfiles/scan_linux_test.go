package openfiles

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestScanAndAccessOf(t *testing.T) {
	for steps, want := range map[string]struct{ scan, descriptors Access }{
		"open-read":                   {Reading, Reading},
		"open-write":                  {Writing, Writing},
		"open-read open-write":        {Reading | Writing, Reading | Writing},
		"open-path":                   {},
		"open close":                  {},
		"open exit":                   {},
		"open map-private close":      {scan: Reading},
		"open map-shared close":       {scan: Reading | Writing},
		"open map-shared close unmap": {},
	} {
		t.Run(steps, func(t *testing.T) {
			path, file := newFile(t)
			c := startChild(t, path)
			c.do(strings.Fields(steps)...)
			got, isListed := Scan(file.device)[file.inode]
			if got != want.scan || isListed != (want.scan != 0) {
				t.Errorf("Scan = %d, %t; want %d", got, isListed, want.scan)
			}
			if got := AccessOf(c.thread, file.device, file.inode); got != want.descriptors {
				t.Errorf("AccessOf = %d, want %d", got, want.descriptors)
			}
			if Scan(file.device + 1)[file.inode] != 0 {
				t.Error("the file is listed for another device")
			}
		})
	}
}

func TestScanFindsTheCallersProgramButNoFolder(t *testing.T) {
	program := idOf(t, os.Args[0])
	if got := Scan(program.device)[program.inode]; got != Reading {
		t.Errorf("the program has access %d", got)
	}
	dir, err := os.Open(t.TempDir())
	must(t, err)
	defer dir.Close()
	folder := idOf(t, dir.Name())
	if Scan(folder.device)[folder.inode] != 0 {
		t.Error("a folder is listed")
	}
}

func TestIsWatched(t *testing.T) {
	path, file := newFile(t)
	own, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	must(t, err)
	defer unix.Close(own)
	_, err = unix.InotifyAddWatch(own, path, unix.IN_MODIFY)
	must(t, err)
	c := startChild(t, path)
	if IsWatched(file.device) {
		t.Error("the caller's own watch counts")
	}
	c.do("watch")
	if !IsWatched(file.device) || IsWatched(file.device+1) {
		t.Error("the child's watch must count for its device alone")
	}
	c.do("close")
	if IsWatched(file.device) {
		t.Error("a closed watch counts")
	}
}

func FuzzProcText(f *testing.F) {
	f.Add("7f00-7f10 rw-s 00000000 00:2a 12   /a 00:2a 13 \n")
	f.Add("72 0x3 0x7 0x0 0x0 0x0 0x0 0x7ffc 0x7f12\n")
	f.Fuzz(func(t *testing.T, text string) {
		found := map[uint64]Access{}
		addMappings(found, text, unix.Mkdev(0, 0x2a))
		if len(found) > strings.Count(text, "\n")+1 {
			t.Errorf("more files than lines: %v", found)
		}
		if call, _ := parseLockCall(text); call.fd < 0 {
			t.Errorf("descriptor %d", call.fd)
		}
	})
}
