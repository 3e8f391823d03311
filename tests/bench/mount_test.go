//go:build bench

package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

const (
	repositoryFiles = 5000
	largeFileMB     = 128
	// A measure is repeated up to mountRounds times, but not once it has taken timePerMeasure.
	mountRounds    = 5
	timePerMeasure = 12 * time.Second
)

// place is a folder in a guest that holds the repository, as repo.
type place struct{ vm, dir string }

// The mount has a VM to itself, so that only its own commands pay for keeping it up to date.
var (
	onMount = place{"mounted", "/work"}
	onDisk  = place{"plain", "/disk"}
	on9p    = place{"plain", "/9p"}
)

// byPlace has the samples of one measure.
type byPlace map[place]samples

// mountBench times whole `mirage exec` processes, so all that precedes a command counts too.
type mountBench struct {
	t *testing.T
	h *rig.Home
	// host is the mounted folder.
	host string
}

func TestMount(t *testing.T) {
	b := newMountBench(t)
	for _, measure := range []struct {
		name string
		run  func(mountBench)
	}{
		{"git", mountBench.gitStatus},
		{"grep", mountBench.grep},
		{"exec", mountBench.emptyCommand},
		{"event", mountBench.eventDelay},
		{"tar", mountBench.unpack},
		{"large", mountBench.largeFile},
		{"listing", mountBench.shortListing},
	} {
		t.Run(measure.name, func(t *testing.T) { measure.run(mountBench{t, b.h.In(t), b.host}) })
	}
}

func newMountBench(t *testing.T) mountBench {
	mounted, shared, archives := t.TempDir(), t.TempDir(), t.TempDir()
	writeProject(t, mounted+"/repo")
	// Each place has other inode numbers. Git is told to ignore them, or it would hash every file.
	onHost(t, mounted, fmt.Sprintf(`cd repo
		find . -exec touch -d yesterday {} +
		tar c --owner=0 --group=0 -f %[1]s/tree.tar *
		git init -q; git config gc.auto 0; git config core.checkStat minimal; git config core.trustctime false
		git add .; git commit -qm first; git gc -q; cd ..
		tar c --owner=0 --group=0 -f %[1]s/all.tar .
		tar x -f %[1]s/all.tar -C %[2]s`, archives, shared))

	h := rig.New(t)
	h.Run("image", "import", rig.DeveloperRoot(t), "git")
	h.Run("create", onMount.vm, "--image", "git", "--mount", mounted+":"+onMount.dir, "--start")
	with9p := h.In(t)
	with9p.Env = append(with9p.Env, "PATH="+qemuWith9p(t, shared)+":"+os.Getenv("PATH"))
	with9p.Run("create", on9p.vm, "--image", "git", "--start")
	for _, vm := range []string{onMount.vm, onDisk.vm} {
		h.Run("cp", archives, vm+":/archives")
	}
	h.Sh(on9p.vm, `mkdir /disk /9p && tar x -f /archives/all.tar -C /disk &&
		git config --global safe.directory '*'`)
	h.Run("exec", on9p.vm, "--", "perl", "-e", mount9p)
	return mountBench{t, h, mounted}
}

// mount9p calls mount(2) by its number on x86-64, since the image has no mount(8). 9p keeps its
// default cache mode, the only one that shows the host's changes.
const mount9p = `@words = ("shared", "/9p", "9p", "trans=virtio,version=9p2000.L,msize=512000");
	syscall(165, $words[0], $words[1], $words[2], 0, $words[3]) == 0 or die $!`

// qemuWith9p returns a folder for the PATH, whose QEMU also shares a folder by virtio-9p.
func qemuWith9p(t *testing.T, shared string) string {
	const name = "qemu-system-x86_64"
	qemu, err := exec.LookPath(name)
	rig.Must(t, err)
	script := fmt.Sprintf("#!/bin/sh\nexec %q \"$@\" -virtfs local,path=%q,mount_tag=shared,security_model=none\n",
		qemu, shared)
	dir := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755))
	return dir
}

// writeProject writes source files of 0.2 to 8 KiB, ten to a folder, two to four folders deep.
func writeProject(t *testing.T, top string) {
	for i := range repositoryFiles {
		folder := i / 10
		dir := filepath.Join(top, fmt.Sprint("package", folder/25), fmt.Sprint("module", folder/5))
		dir = filepath.Join(dir, []string{"", "src", "src/util", "tests", "docs"}[folder%5])
		rig.Must(t, os.MkdirAll(dir, 0o755))
		line := fmt.Sprintf("int line%05d = 0;\n", i)
		content := strings.Repeat(line, 10+(i%21)*(i%20))
		rig.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("file%d.c", i)), []byte(content), 0o644))
	}
}

// time runs a shell line in a place, and checks what it prints.
func (b mountBench) time(p place, line, want string) time.Duration {
	return timed(func() { rig.Equal(b.t, line, b.h.Sh(p.vm, "cd "+p.dir+" && "+line), want) })
}

// dropCaches empties the guest's caches, and then loads the programs again.
func (b mountBench) dropCaches(p place) {
	b.h.Sh(p.vm, `sync; echo 3 > /proc/sys/vm/drop_caches
		cat /usr/bin/git /usr/bin/grep /usr/bin/tar /usr/bin/dd > /dev/null; git --version`)
}

// takeTurns calls round for each place in turn, so that all meet the same load on the host.
func takeTurns(round func(p place, number int), places ...place) {
	spent := map[place]time.Duration{}
	for number := range mountRounds {
		for _, p := range places {
			if spent[p] < timePerMeasure {
				spent[p] += timed(func() { round(p, number) })
			}
		}
	}
}

// compare reports the mount beside the disk and 9p. A factor of 0 sets no target against the disk.
func (b mountBench) compare(measure string, got byPlace, factor float64) {
	mount, disk, virtfs := got[onMount].median(), got[onDisk].median(), got[on9p].median()
	r := row{
		Measure:  measure,
		Figure:   fmt.Sprintf("%s, %.1f times the disk", got[onMount], mount.Seconds()/disk.Seconds()),
		Baseline: fmt.Sprintf("disk = %s, 9p = %s", milliseconds(disk), milliseconds(virtfs)),
		Target:   "< 9p",
		Met:      mount < virtfs,
	}
	if factor > 0 {
		limit := time.Duration(float64(disk) * factor)
		r.Target += fmt.Sprintf(", and ≤ %g times the disk = %s", factor, milliseconds(limit))
		r.Met = r.Met && mount <= limit
	}
	report(b.t, r)
}

// twoPasses times a line with empty caches, and again in the very next command.
func (b mountBench) twoPasses(measure, line, want string) {
	first, second := byPlace{}, byPlace{}
	takeTurns(func(p place, _ int) {
		b.dropCaches(p)
		first[p] = append(first[p], b.time(p, line, want))
		second[p] = append(second[p], b.time(p, line, want))
	}, onMount, onDisk, on9p)
	b.compare(measure+", first pass", first, 0)
	b.compare(measure+", repeated in the next command", second, 1.5)
}

func (b mountBench) gitStatus() {
	b.twoPasses("`git status` of 5,000 files", "cd repo && git status --short", "")
}

func (b mountBench) grep() {
	b.twoPasses("`grep -r` in them", "grep -rl line00000 repo", "repo/package0/module0/file0.c")
}

func (b mountBench) unpack() {
	got := byPlace{}
	takeTurns(func(p place, number int) {
		b.dropCaches(p)
		b.h.Sh(p.vm, "cat /archives/tree.tar > /dev/null")
		line := fmt.Sprintf("mkdir tree%[1]d && tar x -f /archives/tree.tar -C tree%[1]d", number)
		got[p] = append(got[p], b.time(p, line, ""))
	}, onMount, onDisk, on9p)
	b.compare("Unpacking them with `tar`", got, 4)
}

func (b mountBench) largeFile() {
	written, read := byPlace{}, byPlace{}
	write := fmt.Sprintf("dd if=/dev/zero of=large bs=1M count=%d status=none", largeFileMB)
	takeTurns(func(p place, _ int) {
		written[p] = append(written[p], b.time(p, write, ""))
		b.dropCaches(p)
		read[p] = append(read[p], b.time(p, "dd if=large of=/dev/null bs=1M status=none", ""))
		b.h.Sh(p.vm, "rm "+p.dir+"/large")
	}, onMount, onDisk, on9p)
	b.compare(fmt.Sprintf("Writing a file of %d MiB", largeFileMB), written, 0)
	b.compare("Reading it, uncached", read, 0)
}

func (b mountBench) emptyCommand() {
	b.h.Sh(onMount.vm, "cd /work/repo && git status && grep -r line00000 .")
	var with, without samples
	for range 30 {
		with = append(with, timed(func() { b.h.Run("exec", onMount.vm, "--", "true") }))
		without = append(without, timed(func() { b.h.Run("exec", onDisk.vm, "--", "true") }))
	}
	report(b.t, row{
		Measure:  "`mirage exec true`, with those files cached",
		Figure:   with.String(),
		Baseline: "without a mount = " + milliseconds(without.median()),
	})
}

func (b mountBench) shortListing() {
	few, many := place{onMount.vm, "/work/few"}, place{onMount.vm, "/work/many"}
	for name, count := range map[string]int{"few": 5, "many": 100_000} {
		rig.Must(b.t, os.Mkdir(filepath.Join(b.host, name), 0o755))
		for i := range count {
			rig.Must(b.t, os.WriteFile(filepath.Join(b.host, name, strconv.Itoa(i)), nil, 0o644))
		}
	}
	got := byPlace{}
	takeTurns(func(p place, _ int) {
		b.dropCaches(p)
		got[p] = append(got[p], timed(func() { b.h.Run("file", "ls", p.vm, p.dir, "--limit", "5") }))
	}, few, many)
	within(b.t, "`mirage file ls --limit 5` in a mounted folder of 100,000", got[many],
		"in one of 5", got[few], 2, "twice that")
}

// printModified prints "ready", and then the name in each IN_MODIFY event of /work/watched.
// The numbers are those of inotify_init and inotify_add_watch on x86-64.
const printModified = `$| = 1; $fd = syscall(253); $dir = "/work/watched";
	syscall(254, $fd, $dir, 2) > 0 or die $!; open(EVENTS, "<&=", $fd); print "ready\n";
	while (sysread(EVENTS, $events, 4096)) { print "$_\n" for $events =~ /file\d+/g }`

// eventDelay includes the way of the watcher's output back to the host.
func (b mountBench) eventDelay() {
	const edits = 20
	onHost(b.t, b.host, fmt.Sprintf("mkdir watched; cd watched; touch $(seq -f file%%g 0 %d)", edits))
	output, input, err := os.Pipe()
	rig.Must(b.t, err)
	defer output.Close()
	defer input.Close()
	watcher := b.h.Command("exec", onMount.vm, "--", "perl", "-e", printModified)
	watcher.Stdout, watcher.Stderr = input, os.Stderr
	rig.Must(b.t, watcher.Start())
	defer func() {
		_ = watcher.Process.Signal(os.Interrupt)
		_ = watcher.Wait()
	}()
	lines := bufio.NewScanner(output)
	arrives := func(want string) bool {
		rig.Must(b.t, output.SetReadDeadline(time.Now().Add(10*time.Second)))
		for lines.Scan() {
			if lines.Text() == want {
				return true
			}
		}
		return false
	}
	rig.Equal(b.t, "the watcher is ready", arrives("ready"), true)

	result := row{Measure: "From the host's edit to the guest's inotify event", Target: "≤ 200 ms"}
	var delays samples
	for i := range edits {
		time.Sleep(100 * time.Millisecond) // so that each edit finds the mount idle
		name := fmt.Sprint("file", i)
		began := time.Now()
		rig.Must(b.t, os.WriteFile(filepath.Join(b.host, "watched", name), []byte("edited"), 0o644))
		if !arrives(name) {
			result.Figure = "no event"
			report(b.t, result)
			return
		}
		delays = append(delays, time.Since(began))
	}
	result.Figure = delays.String()
	result.Met = delays.percentile(95) <= 200*time.Millisecond
	report(b.t, result)
}
