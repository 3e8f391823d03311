package snapshots_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// layeredHome has the stopped VM "base". Each of its snapshots has more random data in its
// memory than the one before, so all but the first have layers.
type layeredHome struct {
	*rig.Home
	t *testing.T
	// sums has the checksum of that data, by snapshot.
	sums map[string]string
}

const (
	addData = "head -c 3000000 /dev/urandom >> /run/data; echo kept > /disk; " + sumData
	sumData = "md5sum < /run/data"
)

func TestSavedMemories(t *testing.T) {
	t.Parallel()
	h := layeredHome{Home: rig.New(t), t: t, sums: map[string]string{}}
	h.Run("create", "base", "--memory", "192M", "--start")
	for _, name := range []string{"first", "second"} {
		h.sums[name] = h.Sh("base", addData)
		h.Run("snapshot", "base", name)
	}
	h.Run("stop", "--force", "base")

	in := func(t *testing.T) layeredHome { return layeredHome{Home: h.In(t), t: t, sums: h.sums} }
	t.Run("a purge frees what it says and harms nothing", func(t *testing.T) { in(t).testPurges() })
	t.Run("a changed byte gives a cold boot", func(t *testing.T) { in(t).testChangedBytes() })
	t.Run("a copy of the home restores", func(t *testing.T) { in(t).testCopies() })
}

// du returns the space of the files under some folders. A file with several links counts once.
func du(t *testing.T, dirs ...string) (total int64) {
	t.Helper()
	args := slices.Concat(dirs, []string{"-type", "f", "-printf", `%D:%i %b\n`})
	listing, err := exec.CommandContext(t.Context(), "find", args...).Output()
	rig.Must(t, err)
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(string(listing)))) {
		blocks, err := strconv.ParseInt(strings.Fields(line)[1], 10, 64)
		rig.Must(t, err)
		total += blocks * 512
	}
	return total
}

// wantAbout allows for logs, and for the disks of running guests.
func wantAbout(t *testing.T, what string, got, want int64) {
	t.Helper()
	if max(got-want, want-got) > 512<<10 {
		t.Fatalf("%s: got %d, want about %d", what, got, want)
	}
}

// df checks the total against du, and returns the rows.
func (h layeredHome) df() map[string]int64 {
	h.t.Helper()
	report := rig.JSON[struct {
		Usage []struct {
			Kind  string
			Bytes int64
		}
		Total int64 `json:"total_bytes"`
	}](h.Home, "df")
	rows := map[string]int64{}
	for _, row := range report.Usage {
		rows[row.Kind] = row.Bytes
	}
	// The download cache of tests is outside the home.
	wantAbout(h.t, "df's total", report.Total-rows["cache"], du(h.t, h.Dir))
	wantAbout(h.t, "df's row other", rows["other"], 0)
	return rows
}

// free runs a command that must free as much as it reports, and returns that.
func (h layeredHome) free(args ...string) int64 {
	h.t.Helper()
	before := du(h.t, h.Dir)
	reported := rig.JSON[struct{ Bytes int64 }](h.Home, args...).Bytes
	wantAbout(h.t, "what "+strings.Join(args, " ")+" frees", before-du(h.t, h.Dir), reported)
	return reported
}

func (h layeredHome) wantMemory(name, sum string) {
	h.t.Helper()
	rig.Equal(h.t, "the data in the memory of "+name, h.Sh(name, sumData), sum)
}

func (h layeredHome) testPurges() {
	t := h.t
	empty := du(t, h.Dir)
	h.Run("clone", "base@first", "dev", "--start")
	sums := map[string]string{}
	for _, name := range []string{"a", "b", "c"} {
		sums[name] = h.Sh("dev", addData)
		h.Run("snapshot", "dev", name)
	}
	h.Run("clone", "dev@c", "fork", "--start")
	h.Run("run", "dev@b", "--", "true")
	rig.Equal(t, "the flat image that nothing maps is in df", h.df()["memory-cache"] > 10<<20, true)

	seed := rand.Uint64()
	t.Log("the order comes from the seed", seed)
	left := []string{"a", "b", "c"}
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
	for len(left) > 0 {
		before := du(t, h.Dir)
		type listed struct {
			Snapshot string
			Bytes    int64
		}
		all := rig.JSON[struct{ Snapshots []listed }](h.Home, "snapshots", "ls", "dev").Snapshots
		next := all[slices.IndexFunc(all, func(s listed) bool { return s.Snapshot == left[0] })]
		h.Run("snapshots", "rm", "--purge", "dev", next.Snapshot)
		wantAbout(t, "what purging "+next.Snapshot+" frees", before-du(t, h.Dir), next.Bytes)
		h.df()
		h.Run("doctor", "--verify")
		left = left[1:]
		if len(left) == 1 {
			rig.Equal(t, "the last snapshot", h.Run("run", "dev@"+left[0], "--", sumData), sums[left[0]]+"\n")
		}
	}
	rig.Equal(t, "the cache without snapshots", h.df()["memory-cache"], 0)
	rig.Equal(t, "layers in baselines", len(rig.Glob(t, h.Path("vms/*/baseline/*.pages"))), 0)

	// Both VMs have lost their baselines, and must still be saved whole.
	for _, name := range []string{"dev", "fork"} {
		h.wantMemory(name, sums["c"])
		rig.Equal(t, "a run of "+name, h.Run("run", name, "--", sumData), sums["c"]+"\n")
	}
	rig.Equal(t, "prune --all frees the saves of those runs", h.free("prune", "--all") > 2*9_000_000, true)
	rig.Equal(t, "the cache after that", h.df()["memory-cache"], 0)

	h.Run("snapshot", "dev", "last")
	h.Run("run", "dev@last", "--", "true")
	h.free("rm", "--force", "--purge", "dev")
	h.free("rm", "--force", "--purge", "fork")
	wantAbout(t, "the space in use at the end", du(t, h.Dir)-du(t, h.Path("logs")), empty)
}

// changeByte gives a VM a copy of a shared file, with another byte in the middle.
func changeByte(t *testing.T, path string, keepTime bool) {
	t.Helper()
	before, err := os.Stat(path)
	rig.Must(t, err)
	rig.Must(t, exec.CommandContext(t.Context(), "cp", path, path+".copy").Run())
	rig.Must(t, os.Rename(path+".copy", path))

	file, err := os.OpenFile(path, os.O_RDWR, 0)
	rig.Must(t, err)
	defer file.Close()
	middle := make([]byte, 1)
	_, err = file.ReadAt(middle, before.Size()/2)
	rig.Must(t, err)
	_, err = file.WriteAt([]byte{^middle[0]}, before.Size()/2)
	rig.Must(t, err)
	if keepTime {
		rig.Must(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	}
}

func (h layeredHome) testChangedBytes() {
	t := h.t
	// damage returns the name of the file.
	damage := func(name, extension string, keepTime bool) string {
		h.Run("clone", "base@second", name)
		path := rig.Glob(t, h.Info(name).Dir+"/*."+extension)[0]
		changeByte(t, path, keepTime)
		return filepath.Base(path)
	}
	wantColdBoot := func(name, file string) {
		rig.Contains(t, h.Try("start", name).Stderr, "Booted from the disk", "damaged", file)
		rig.Equal(t, "the content of "+name, h.Sh(name, "cat /disk; ls /run/data 2>/dev/null || true"), "kept")
		h.Run("rm", "--force", "--purge", name)
	}

	extensions := []string{"ram", "pages", "sums", "state"}
	for _, extension := range extensions {
		wantColdBoot("changed", damage("changed", extension, false))
	}

	files := map[string]string{}
	for _, extension := range extensions {
		files[extension] = damage("hidden-"+extension, extension, true)
	}
	verified := h.Try("doctor", "--verify")
	rig.Equal(t, "doctor has failed", verified.Code != 0, true)
	rig.Equal(t, "its findings in "+verified.Stdout, strings.Count(verified.Stdout, "Damaged memory"), len(files))
	for extension, file := range files {
		rig.Contains(t, verified.Stdout, fmt.Sprintf("hidden-%s: its files are damaged: %s", extension, file))
	}
	rig.Contains(t, verified.Stdout, "2 whole", "`mirage start` boots")
	// A sample would almost surely miss this page, had doctor not marked its file.
	wantColdBoot("hidden-ram", files["ram"])
	h.Run("rm", "--purge", "hidden-pages", "hidden-sums", "hidden-state")

	// A VM that runs on a damaged image would pass the damage on to its next snapshot.
	h.Run("clone", "base@second", "running", "--start")
	image := damage("sibling", "ram", true)
	rig.Contains(t, h.Try("doctor", "--verify").Stdout, "running: it runs on "+image, "before you take a snapshot")
	h.Run("rm", "--force", "--purge", "running", "sibling")
}

func (h layeredHome) testCopies() {
	// The copies get a flat image too.
	h.Run("run", "base@second", "--", "true")
	h.AwaitQuiet()
	// The second keeps neither times nor links.
	for _, option := range []string{"-a", "-R"} {
		copied := layeredHome{Home: rig.New(h.t), t: h.t}
		rig.Must(h.t, exec.CommandContext(h.t.Context(), "cp", option, h.Dir+"/.", copied.Dir).Run())
		copied.Run("clone", "base@second", "fork", "--start")
		copied.wantMemory("fork", h.sums["second"])
		rig.Contains(h.t, copied.Run("doctor", "--verify"), "2 whole")
		copied.Run("rm", "--force", "--purge", "fork")
	}
}
