package process

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestTheTableForgetsTheOldestProcesses(t *testing.T) {
	var started table
	for pid := range maxRemembered + 1 {
		started.add(&process{vm: "box", info: processInfo{PID: pid}})
	}
	rig.Equal(t, "the oldest", started.find("box", selector{PID: 0}), nil)
	rig.Equal(t, "the next", started.find("box", selector{PID: 1}).info.PID, 1)
	rig.Equal(t, "that of another sandbox", started.find("other", selector{PID: 1}), nil)

	large := processInfo{Config: config{Args: []string{strings.Repeat("x", maxRememberedBytes/3)}}}
	for range 5 {
		started.add(&process{vm: "box", info: large})
	}
	rig.Equal(t, "the large ones that are left", len(started.processes), 2)
}

func TestAJobsRecordGivesAShellsLineAsOneArgument(t *testing.T) {
	got := configOf("/bin/bash -l -c gcc -c main.c")
	rig.Equal(t, "the words", fmt.Sprintf("%s %q", got.Cmd, got.Args), `/bin/bash ["-l" "-c" "gcc -c main.c"]`)
}
