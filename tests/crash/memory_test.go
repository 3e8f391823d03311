//go:build linux

package crash_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig"
)

// memoryFixture has a VM called base, whose snapshot "layered" has data in memory that "old" lacks.
type memoryFixture struct {
	fixture
	// sum is the checksum of that data.
	sum string
}

const (
	addData = "head -c 2000000 /dev/urandom >> /run/data; printf synced > /file; sync; " + sumData
	sumData = "md5sum < /run/data"
)

// stage is a part of a save or of a restore, which begins with a certain system call.
type stage struct {
	name    string
	command string
	at      moment
	// isOptional says that the command succeeds without it.
	isOptional bool
}

var saveStages = []stage{
	{name: "copying ahead", command: "snapshot live made", at: atFirst(unix.SYS_PWRITE64, ".pages")},
	{name: "pages in the pause", command: "suspend live", at: atFirst(unix.SYS_PWRITE64, ".pages")},
	{name: "state in the pause", command: "snapshot live made", at: atFirst(unix.SYS_WRITE, ".state")},
	{name: "sealing", command: "snapshot live made", at: atFirst(unix.SYS_UTIMENSAT, ".pages")},
	{name: "the index", command: "snapshot live made", at: atFirst(unix.SYS_WRITE, ".sums")},
	{name: "flushing", command: "suspend live", at: atFirst(unix.SYS_FSYNC, ".pages")},
	{name: "the baseline", command: "snapshot live made", at: atFirst(unix.SYS_LINKAT, "/baseline/"), isOptional: true},
}

var flatImageStages = []stage{
	{name: "its pages", at: atFirst(unix.SYS_PWRITE64, "/image")},
	{name: "its link to the state", at: atFirst(unix.SYS_LINKAT, "/state")},
	{name: "committing it", at: atFirst(unix.SYS_RENAMEAT, "flat/")},
}

func TestEachStageOfAMemory(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "base", "--memory", "192M", "--start")
	h.Sh("base", "printf old > /file")
	h.Run("snapshot", "base", "old")
	sum := h.Sh("base", addData)
	h.Run("snapshot", "base", "layered")
	h.Run("stop", "--force", "base")
	whole := fixture{Home: h, t: t, disks: map[string]string{}}
	in := func(t *testing.T) memoryFixture { return memoryFixture{fixture: whole.in(t), sum: sum} }

	t.Run("saves on a full disk", func(t *testing.T) { in(t).testSavesOnAFullDisk() })
	for i, stage := range saveStages {
		faults := []fault{kill, killChild}
		if !*everyStep {
			faults = faults[i%2:][:1]
		}
		for _, fault := range faults {
			t.Run(fmt.Sprintf("%s, %s", stage.name, fault), func(t *testing.T) { in(t).testKilledSave(stage, fault) })
		}
	}
	for _, stage := range flatImageStages {
		for _, fault := range []fault{kill, diskFull} {
			name := fmt.Sprintf("a flat image, %s, %s", stage.name, fault)
			t.Run(name, func(t *testing.T) { in(t).testFlatImage(stage, fault) })
		}
	}
	whole.assertNothingLeaked()
	rig.Equal(t, "flat images", len(rig.Glob(t, h.Path("flat/*"))), 0)
}

// strike runs a stage's command, with a fault in the supervisor of "live".
func (f memoryFixture) strike(stage stage, fault fault) (result rig.Result) {
	f.t.Helper()
	call := func() { result = f.Try(strings.Fields(stage.command)...) }
	if !interruptRunning(f.t, f.Info("live").SupervisorPID, fault, stage.at, call) {
		f.t.Fatalf("the fault never struck in %s: %s", stage.name, result.Stderr)
	}
	return result
}

// wantNoPagesLeft checks that a snapshot has each file of pages that is left.
func (f memoryFixture) wantNoPagesLeft(what string) {
	f.t.Helper()
	for _, pattern := range []string{"vms/*/*.pages", "vms/*/baseline/*.pages", "tmp/*/*.pages"} {
		for _, path := range rig.Glob(f.t, f.Path(pattern)) {
			name := path[strings.LastIndex(path, "/"):]
			if len(rig.Glob(f.t, f.Path("vms/*/snapshots/*", name))) == 0 {
				f.t.Fatalf("%s has left %s", what, path)
			}
		}
	}
}

// One guest goes through all the failures, so the last save shows that none has misled it.
func (f memoryFixture) testSavesOnAFullDisk() {
	t := f.t
	f.Run("clone", "base@layered", "live", "--start")
	defer f.Run("rm", "--force", "--purge", "live")
	sum := f.Sh("live", addData)

	struck, stderr := interrupt(t, f.Command("snapshot", "live", "made"), diskFull, atFirst(unix.SYS_FSYNC, ".pages"))
	rig.Equal(t, "the front's fault has struck", struck, true)
	rig.Contains(t, stderr, "[no_space]")
	f.wantNoPagesLeft("the front's flush")

	for _, stage := range saveStages {
		result := f.strike(stage, diskFull)
		if stage.isOptional {
			rig.Equal(t, "the status after "+stage.name+" beside "+result.Stderr, result.Code, 0)
		} else {
			rig.Contains(t, result.Stderr, "[no_space]")
		}
		rig.Equal(t, "the state after "+stage.name, f.Info("live").State, "running")
		f.wantNoPagesLeft(stage.name)
	}
	rig.Equal(t, "the save without a baseline", f.Run("run", "live@made", "--", sumData), sum+"\n")
	sum = f.Sh("live", addData)
	f.Run("suspend", "live")
	rig.Equal(t, "the save after that", f.Sh("live", sumData), sum)
}

func (f memoryFixture) testKilledSave(stage stage, fault fault) {
	f.Run("clone", "base@layered", "live", "--start")
	f.Sh("live", addData)
	result := f.strike(stage, fault)
	rig.Eventually(f.t, "the VM has ended, and prune has cleared what it left", func() bool {
		f.Run("prune")
		leftovers := slices.Concat(rig.Glob(f.t, f.Path("vms/*/mapped")), rig.Glob(f.t, f.Path("baselines/*")))
		return len(f.Processes())+len(leftovers) == 0
	})
	// Whatever was committed is whole, and so is all that it was built on.
	f.Run("doctor", "--verify")
	if *everyStep {
		f.checkLive(fault, result) // this takes a boot
	} else {
		f.Run("rm", "--purge", "live")
	}
}

// testFlatImage holds the lock for which a restore waits before it makes a flat image, so that
// there is time to begin tracing a supervisor that has only just started.
func (f memoryFixture) testFlatImage(stage stage, fault fault) {
	t := f.t
	f.Run("prune", "--all")
	f.Run("clone", "base@layered", "fork")
	defer f.Run("rm", "--force", "--purge", "fork")
	dir := f.Info("fork").Dir
	lock, err := os.Open(rig.Glob(t, dir+"/*.state")[0])
	rig.Must(t, err)
	defer lock.Close()
	rig.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	started := make(chan rig.Result, 1)
	go func() { started <- f.Try("start", "fork") }()
	rig.Eventually(t, "the restore has begun", func() bool { return len(rig.Glob(t, dir+"/mapped/*")) > 0 })
	var result rig.Result
	struck := interruptRunning(t, f.supervisorPID(), fault, stage.at, func() {
		rig.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
		result = <-started
	})
	rig.Equal(t, "the fault has struck", struck, true)
	if fault == diskFull {
		rig.Equal(t, "the status beside "+result.Stderr, result.Code, 0)
	} else {
		f.Run("start", "fork")
	}
	rig.Equal(t, "the memory", f.Sh("fork", sumData), f.sum)
}

// supervisorPID finds the one supervisor of the home, which may not have recorded itself yet.
func (f memoryFixture) supervisorPID() int {
	processes := f.Processes()
	i := slices.IndexFunc(processes, func(p rig.Process) bool { return strings.HasPrefix(p.Program, "mirage-supervisor") })
	rig.Equal(f.t, "there is a supervisor", i >= 0, true)
	return processes[i].PID
}
