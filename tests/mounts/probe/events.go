//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

var eventNames = map[uint32]string{
	unix.IN_CREATE: "create", unix.IN_MODIFY: "modify", unix.IN_CLOSE_WRITE: "close_write", unix.IN_ATTRIB: "attrib",
	unix.IN_DELETE: "delete", unix.IN_MOVED_FROM: "moved_from", unix.IN_MOVED_TO: "moved_to",
}

// eventCalls watch one path at a time. An event is written as "create:name", or as
// "modify:" if it concerns the watched path itself.
var eventCalls = map[string]call{
	"watch":  action(watch),
	"await":  action(awaitEvents),
	"events": func(words) (string, error) { return fmt.Sprint(events), nil },
}

var (
	watcher *os.File
	events  []string
)

func watch(w words) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	watcher = os.NewFile(uintptr(fd), "inotify")
	events = nil
	var mask uint32
	for bit := range eventNames {
		mask |= bit
	}
	_, err = unix.InotifyAddWatch(fd, w[0], mask)
	return err
}

// awaitEvents returns once all the given events have come.
func awaitEvents(w words) error {
	if err := watcher.SetReadDeadline(time.Now().Add(waitLimit)); err != nil {
		return err
	}
	buffer := make([]byte, 4096)
	for _, wanted := range w {
		for !slices.Contains(events, wanted) {
			n, err := watcher.Read(buffer)
			if err != nil {
				return fmt.Errorf("no %s among %v", wanted, events)
			}
			events = append(events, parseEvents(buffer[:n])...)
		}
	}
	return nil
}

func parseEvents(data []byte) (parsed []string) {
	for len(data) > 0 {
		mask := binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
		name := strings.TrimRight(string(data[unix.SizeofInotifyEvent:end]), "\x00")
		parsed = append(parsed, eventNames[mask&^unix.IN_ISDIR]+":"+name)
		data = data[end:]
	}
	return parsed
}
