// Package mounts_test holds a mounted folder to the behaviour of a local disk, in a real guest.
package mounts_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// guestProbe is where each VM has the probe program.
const guestProbe = "/probe"

// box is a running VM, and one folder as the host and the guest name it.
type box struct {
	t           *testing.T
	h           *rig.Home
	vm          string
	host, guest string
	hostProbe   string
}

// TestMounts shares one VM among its sub-tests. Each has a folder of its own in the mount.
func TestMounts(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("image", "import", rig.DeveloperRoot(t), "debian")
	b := startBox(t, h, "--image", "debian", "--mount", t.TempDir()+":/frozen:ro")
	b.run("access", testAccess)
	b.run("git", testGitAsOtherUsers)
	b.run("owners", testOwners)
	b.run("renames", testRenameFlags)
	b.run("pipes", testPipesAndSockets)
	b.run("space", testFallocateAndHoles)
	b.run("tmpfile", testUnnamedFiles)
	b.run("xattrs", testExtendedAttributes)
	b.run("links", testHardLinks)
	b.run("umask", testUmask)
	b.run("unpack", testUnpacking)
	b.run("listing", testShortListing)
	b.run("locks", testLocks)
	b.run("sqlite", testSQLite)
	b.run("events", testEvents)
	b.run("changes", testHostChanges)
	b.run("unseen", testChangesThatNoEventReports)
	b.run("open", testOpenFiles)
	b.run("programs", testNewPrograms)
	b.run("replaced", testReplacedInALoop)
	b.run("cwd", testWorkingFolder)
	b.run("random", testRandomOperations)
	b.run("saves", testLocksAcrossSaves)
}

// startBox starts a VM with a new folder at /work.
func startBox(t *testing.T, h *rig.Home, flags ...string) box {
	b := box{t: t, h: h, vm: "box", host: t.TempDir(), guest: "/work", hostProbe: t.TempDir() + "/probe"}
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", b.hostProbe, "./probe")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	h.Run(append([]string{"create", b.vm, "--mount", b.host + ":" + b.guest, "--start"}, flags...)...)
	h.Run("cp", b.hostProbe, b.vm+":"+guestProbe)
	return b
}

// run runs a sub-test in a new folder.
func (b box) run(name string, test func(box)) {
	b.t.Run(name, func(t *testing.T) {
		sub := b.folder(strings.ReplaceAll(name, " ", "-"))
		sub.t = t
		sub.h = b.h.In(t)
		test(sub)
	})
}

// folder makes a subfolder, on the host.
func (b box) folder(name string) box {
	b.host = filepath.Join(b.host, name)
	b.guest = filepath.Join(b.guest, name)
	rig.Must(b.t, os.Mkdir(b.host, 0o755))
	rig.Must(b.t, os.Chmod(b.host, 0o755))
	return b
}

// guestCommand returns a shell line to run in the guest's folder.
func (b box) guestCommand(line string) *exec.Cmd {
	return b.h.Command("exec", b.vm, "-w", b.guest, "--timeout", "2m", "--", line)
}

// hostCommand returns a shell line to run in the host's folder.
func (b box) hostCommand(line string) *exec.Cmd {
	cmd := exec.CommandContext(b.t.Context(), "sh", "-c", line)
	cmd.Dir = b.host
	return cmd
}

// output runs a command, which must succeed, and returns its output without the last newline.
func (b box) output(cmd *exec.Cmd) string {
	b.t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		b.t.Fatalf("%s: %v\n%s", cmd.Args[len(cmd.Args)-1], err, output)
	}
	return strings.TrimSuffix(string(output), "\n")
}

func (b box) inGuest(line string) string {
	b.t.Helper()
	return b.output(b.guestCommand(line))
}

func (b box) onHost(line string) string {
	b.t.Helper()
	return b.output(b.hostCommand(line))
}

// awaitFile lets the guest report progress without a command, which would refresh its caches.
func (b box) awaitFile(name string) {
	b.t.Helper()
	rig.Eventually(b.t, name+" exists", func() bool {
		_, err := os.Lstat(filepath.Join(b.host, name))
		return err == nil
	})
}
