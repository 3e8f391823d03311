package service

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// forever ends by itself, should a test fail to end it.
const forever = "sleep 120 & wait"

// host is a manager whose guest is the test's own system.
type host struct {
	*Manager
	t   *testing.T
	dir string
}

func quickTiming() Timing {
	return Timing{
		FirstPause:   time.Millisecond,
		LongestPause: 4 * time.Millisecond,
		GoodRun:      time.Hour,
		Grace:        time.Minute,
		Kill:         time.Minute,
	}
}

func newHost(t *testing.T, timing Timing, saved []vm.SavedService) host {
	t.Helper()
	dir := t.TempDir()
	life, end := context.WithCancel(context.Background())
	m := NewManager(life, Options{LogDir: dir, Saved: saved, Timing: timing, Report: func([]vm.ServiceStatus) {}})
	t.Cleanup(func() {
		end()
		m.Wait(true)
	})
	return host{Manager: m, t: t, dir: dir}
}

// running returns a host that runs a shell line as the service "app".
func running(t *testing.T, timing Timing, line string) (host, *agentclient.Client) {
	t.Helper()
	guest := agenttest.Start(t)
	h := newHost(t, timing, nil)
	h.Apply(app(line))
	h.Connect(guest)
	t.Cleanup(h.ShutDown)
	return h, guest
}

func app(line string) vm.Config {
	return vm.Config{Services: []vm.Service{{Name: "app", Command: line}}}
}

func (h host) output() string {
	text, _ := os.ReadFile(vmlog.Path(h.dir, vmlog.Service("app")))
	return string(text)
}

func (h host) awaitOutput(text string) {
	h.t.Helper()
	rig.Eventually(h.t, "the log has "+text, func() bool { return strings.Contains(h.output(), text) })
}

func (h host) awaitState(state api.ServiceState) vm.SavedService {
	h.t.Helper()
	rig.Eventually(h.t, "the service is "+string(state), func() bool { return h.Save()[0].State == state })
	return h.Save()[0]
}

// failsTimes returns a line that fails so often, and then succeeds.
func failsTimes(t *testing.T, n int) string {
	return fmt.Sprintf(`echo >>%[1]q; [ $(wc -l <%[1]q) -gt %d ] || exit 3`, filepath.Join(t.TempDir(), "runs"), n)
}

func pauses(log string) string {
	return strings.Join(regexp.MustCompile(`\d+ms`).FindAllString(log, -1), " ")
}

func TestFailuresAreRestartedWithGrowingPausesAndASuccessIsNot(t *testing.T) {
	h, guest := running(t, quickTiming(), failsTimes(t, 4))
	rig.Equal(t, "the restarts", h.awaitState(api.ServiceExited).Restarts, 4)
	rig.Equal(t, "the pauses", pauses(h.output()), "1ms 2ms 4ms 4ms")
	rig.Contains(t, h.output(), "exited with status 0\n")

	// A new session is no new boot.
	h.Connect(guest)
	h.ShutDown()
	rig.Equal(t, "the starts", strings.Count(h.output(), "] started"), 5)
}

func TestAGoodRunResetsThePause(t *testing.T) {
	timing := quickTiming()
	timing.GoodRun = 0
	h, _ := running(t, timing, failsTimes(t, 3))
	h.awaitState(api.ServiceExited)
	rig.Equal(t, "the pauses", pauses(h.output()), "1ms 1ms 1ms")
}

func TestAStopWaitsForTheChildOfAShell(t *testing.T) {
	server := `trap "sleep 0.3; echo flushed; exit" TERM; echo up; ` + forever
	h, _ := running(t, quickTiming(), "sh -c '"+server+"'; echo never")
	h.awaitOutput("up\n")
	h.ShutDown()
	rig.Contains(t, h.output(), "stopping with SIGTERM", "flushed")
	rig.Equal(t, "the state", h.Save()[0].State, api.ServiceStopped)
}

func TestAServiceThatIgnoresItsSignalIsKilled(t *testing.T) {
	timing := quickTiming()
	timing.Grace = 20 * time.Millisecond
	h, _ := running(t, timing, `trap "" TERM; echo up; `+forever)
	h.awaitOutput("up\n")
	h.ShutDown()
	rig.Contains(t, h.output(), "killing it", "exited with status 137")
}

func TestWhatAServiceLeavesBehindIsEnded(t *testing.T) {
	up := filepath.Join(t.TempDir(), "up")
	child := fmt.Sprintf(`trap "echo child ends; exit" TERM; sleep 120 & touch %q; wait`, up)
	h, _ := running(t, quickTiming(), fmt.Sprintf(`sh -c '%s' & until [ -e %q ]; do sleep 0.01; done`, child, up))
	h.awaitState(api.ServiceExited)
	rig.Contains(t, h.output(), "child ends", "status 0: it left processes in the background")
}

func TestOnlyAChangeRestartsAService(t *testing.T) {
	config := app("echo up; " + forever)
	h, _ := running(t, quickTiming(), config.Services[0].Command)
	h.awaitOutput("up\n")
	first := h.Save()[0].Run
	config.Labels = map[string]string{"team": "web"}
	h.Apply(config)
	rig.Equal(t, "the run after a new label", h.Save()[0].Run, first)

	config.Process.Env = []string{"PORT=81"}
	h.Apply(config)
	rig.Contains(t, h.output(), "exited with status 143")
	rig.Equal(t, "the restarts", h.awaitState(api.ServiceRunning).Restarts, 0)

	h.Apply(vm.Config{})
	rig.Eventually(t, "the service has gone", func() bool { return len(h.Save()) == 0 })
}

func TestASavedRunStartsOnceWhetherOrNotTheGuestHadIt(t *testing.T) {
	for _, guestHadIt := range []bool{false, true} {
		guest := agenttest.Start(t)
		generation, err := guest.PrepareServices(t.Context())
		rig.Must(t, err)
		runs := filepath.Join(t.TempDir(), "runs")
		config := app(fmt.Sprintf("echo >>%[1]q; echo runs: $(wc -l <%[1]q)", runs))
		saved := vm.SavedService{
			ServiceStatus: vm.ServiceStatus{Name: "app", State: api.ServiceRunning},
			Digest:        specOf(config.Services[0], config).digest,
			Boot:          generation.Boot,
			Agent:         generation.Agent,
			Run:           "saved",
		}
		if guestHadIt {
			exec := wire.Exec{ID: saved.Run, Command: config.Services[0].Command}
			_, err := guest.Exec(t.Context(), exec, agentclient.Stdio{})
			rig.Must(t, err)
		}
		h := newHost(t, quickTiming(), []vm.SavedService{saved})
		h.Apply(config)
		h.Connect(guest)
		h.awaitState(api.ServiceExited)
		rig.Contains(t, h.output(), "runs: 1\n")
	}
}

func TestStopSignals(t *testing.T) {
	for text, want := range map[string]wire.Signal{
		"": "SIGTERM", "SIGQUIT": "SIGQUIT", "winch": "SIGWINCH", "2": "SIGINT", "10": "SIGUSR1", "28": "SIGWINCH",
		"31": "SIGSYS", "0": "SIGTERM", "99": "SIGTERM", "SIGRTMIN+3": "SIGTERM",
	} {
		config := vm.Config{Container: vm.Container{StopSignal: text}}
		rig.Equal(t, "the signal "+text, specOf(vm.Service{Name: vm.ImageService}, config).stopSignal, want)
		rig.Equal(t, "that of another command", specOf(vm.Service{Command: "x"}, config).stopSignal, "SIGTERM")
	}
}

func TestTheSharedLogNamesTheServiceOfEveryByte(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		path := vmlog.Path(dir, vmlog.Services)
		_ = os.Remove(path)
		log := &sharedLog{file: vmlog.NewWriter(dir, vmlog.Services)}
		defer log.file.Close()
		written := map[string]string{}
		for range rapid.IntRange(1, 20).Draw(t, "writes") {
			name := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "service")
			output := rapid.StringMatching(`[xy\n]{0,6}`).Draw(t, "output")
			log.add(name, []byte(output))
			written[name] += strings.ReplaceAll(output, "\n", "")
		}
		text, _ := os.ReadFile(path)
		read := map[string]string{}
		for line := range strings.Lines(string(text)) {
			name, output, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " | ")
			read[name] += output
		}
		if read["a"] != written["a"] || read["b"] != written["b"] {
			t.Fatalf("wrote %q, and the log is %q", written, text)
		}
	})
}
