package model

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sleeperOutput is all that a sleeper prints.
const sleeperOutput = "started"

// settleTimeout is how long a job or a process has to catch up with a step.
const settleTimeout = 45 * time.Second

func compare(what, got, want string) error {
	if got != want {
		return &Mismatch{What: what, Got: got, Want: want}
	}
	return nil
}

// eventually repeats a check of something that another process brings about.
func eventually(check func() error) error {
	deadline := time.Now().Add(settleTimeout)
	for {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func askJSON[T any](h *history, args ...string) (value T, err error) {
	output, err := h.ask(append([]string{"--json"}, args...)...)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal([]byte(output), &value)
	return value, err
}

// check compares all that can be seen without changing anything, after a step on m.
func (h *history) check(m *machine) error {
	if err := h.checkStates(); err != nil {
		return err
	}
	if !m.trashed && m.state == running {
		if err := h.checkGuest(m); err != nil {
			return err
		}
	}
	if err := eventually(h.checkJobs); err != nil {
		return err
	}
	for _, b := range h.bursts {
		if _, err := h.readBurst(b); err != nil {
			return err
		}
	}
	return nil
}

func (h *history) checkStates() error {
	listed, err := askJSON[struct {
		VMs []struct{ Name, State string }
	}](h, "ls")
	if err != nil {
		return err
	}
	var got, want []string
	for _, v := range listed.VMs {
		got = append(got, v.Name+" "+v.State)
	}
	for _, m := range h.present() {
		want = append(want, m.name+" "+m.state)
	}
	return compare("the VMs", sorted(got), sorted(want))
}

func sorted(items []string) string { return strings.Join(slices.Sorted(slices.Values(items)), ", ") }

// checkGuest compares the journal and the processes of a running VM.
func (h *history) checkGuest(m *machine) error {
	journal, err := h.ask("exec", m.name, "--", "cat /journal 2>/dev/null | xargs")
	if err != nil {
		return err
	}
	if err := compare("the journal of "+m.name, journal, strings.Join(m.journal, " ")); err != nil {
		return err
	}
	var want []string
	for _, s := range m.sleepers {
		want = append(want, strconv.Itoa(s.seconds))
	}
	return eventually(func() error {
		got, err := h.ask("exec", m.name, "--", `ps -o args | awk '$1 == "sleep" { print $2 }'`)
		if err != nil {
			return err
		}
		return compare("the sleepers in "+m.name, sorted(strings.Fields(got)), sorted(want))
	})
}

// checkJobs wants a job to run for exactly as long as its VM has the process.
func (h *history) checkJobs() error {
	type job struct{ State, Stdout string }
	for _, s := range h.sleepers {
		if s.owner.trashed {
			continue
		}
		got, err := askJSON[job](h, "job", "get", s.job)
		if err != nil {
			return err
		}
		hasProcess := slices.Contains(s.owner.sleepers, s)
		if hasProcess && got.State != running {
			return &Mismatch{What: "the state of " + s.job, Got: got.State, Want: running}
		}
		if !hasProcess && got.State == running {
			return &Mismatch{What: "the state of " + s.job, Got: got.State, Want: "an end"}
		}
		if err := compare("the output of job "+s.job, got.Stdout, sleeperOutput+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// readBurst checks the lines that have reached the host, and reports whether all have.
func (h *history) readBurst(b *burst) (finished bool, err error) {
	finished = true
	for writer := 1; writer <= burstWriters; writer++ {
		name := fmt.Sprint(b.name, ".", writer)
		content, _ := os.ReadFile(filepath.Join(h.shared, name)) // it may not have begun
		timesWritten := map[string]int{}
		for line := range strings.Lines(string(content)) {
			if strings.HasSuffix(line, "\n") { // the last one may be half written
				timesWritten[strings.TrimSpace(line)]++
			}
		}
		for n := 1; n <= len(timesWritten); n++ {
			got := timesWritten[strconv.Itoa(n)]
			if got < 1 || got > b.copies {
				return false, &Mismatch{
					What: fmt.Sprintf("how often %s has line %d", name, n),
					Got:  strconv.Itoa(got),
					Want: fmt.Sprint("1 to ", b.copies),
				}
			}
		}
		finished = finished && len(timesWritten) == burstLines
	}
	return finished, nil
}

// forgetFinishedBursts is called before a VM is copied. The writers of a finished burst have
// exited, so the copy must not be allowed to write its lines again.
func (h *history) forgetFinishedBursts(m *machine) {
	m.bursts = slices.DeleteFunc(slices.Clone(m.bursts), func(b *burst) bool {
		finished, _ := h.readBurst(b)
		return finished && b.copies == 1
	})
}

// checkEverything wakes each VM to look inside, and then boots it from its disk alone.
func (h *history) checkEverything() error {
	for _, m := range h.machines {
		if m.trashed {
			if err := h.recover(m); err != nil {
				return err
			}
		}
		for _, step := range []func(*machine) error{h.start, h.awaitBursts, h.stop, h.start, h.remove} {
			if err := step(m); err != nil {
				return err
			}
			if err := h.check(m); err != nil {
				return err
			}
		}
	}
	return h.do("purge")
}

// awaitBursts wants every line from the writers that are still alive.
func (h *history) awaitBursts(m *machine) error {
	for _, b := range m.bursts {
		err := eventually(func() error {
			finished, err := h.readBurst(b)
			if err != nil {
				return err
			}
			return compare("whether "+b.name+" has all its lines", strconv.FormatBool(finished), "true")
		})
		if err != nil {
			return err
		}
	}
	return nil
}
