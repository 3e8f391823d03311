package files_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// createBase returns a home with the suspended VM "base", for forkBox to clone.
func createBase(t *testing.T) *rig.Home {
	h := rig.New(t)
	h.Run("create", "base", "--start")
	h.Run("suspend", "base")
	return h
}

// forkBox gives a sub-test a running VM "box" of its own, with the folder work at /work.
func forkBox(t *testing.T, h *rig.Home, work string) {
	h.Run("clone", "base", "box", "--mount", work+":/work", "--start")
	t.Cleanup(func() { h.Run("rm", "--force", "--purge", "box") })
}

func TestMounts(t *testing.T) {
	home := createBase(t)
	inBox := func(name string, test func(t *testing.T, h *rig.Home, work string)) {
		t.Run(name, func(t *testing.T) {
			h, work := home.In(t), folder(t)
			forkBox(t, h, work)
			test(t, h, work)
		})
	}
	inBox("behaves as a disk does", testBehavesAsADisk)
	inBox("follows the host", testFollowsTheHost)
	inBox("holds against root", testAgainstRoot)
	inBox("refusals", testRefusedMounts)
	inBox("snapshots and forks", testSnapshots)
	inBox("one inside another", testNestedMounts)
	inBox("single files", testSingleFiles)
	t.Run("run", func(t *testing.T) {
		dir := folder(t, "f", "public", ".env", "canary")
		output := home.In(t).Run("run", "--mount", dir+":/w", "--hide", ".env", "-v", "/w/own",
			"-w", "/w", "-u", "1000", "--", "ls -A; cp f g; cp f own")
		rig.Equal(t, "a run in a mount", output+read(t, dir+"/g"), "f\nown\npublic")
		_, err := os.Stat(dir + "/own/f")
		rig.Equal(t, "the local folder stays in the guest", os.IsNotExist(err), true)
	})
}

func testBehavesAsADisk(t *testing.T, h *rig.Home, _ string) {
	h.Run("cp", "testdata/workout.sh", "box:/")
	onDisk := h.Sh("box", "mkdir /disk && cd /disk && sh /workout.sh")
	rig.Contains(t, onDisk, "program: mapped", "many: 200")
	rig.Equal(t, "the workout", h.Sh("box", "cd /work && sh /workout.sh"), onDisk)
}

func testFollowsTheHost(t *testing.T, h *rig.Home, work string) {
	for _, content := range []string{"short", "rather longer", "rather LONGER", "x"} {
		write(t, work+"/edited", content)
		write(t, work+"/new", content)
		rig.Must(t, os.Rename(work+"/new", work+"/replaced"))
		rig.Equal(t, "the host's change", h.Sh("box", "cd /work; cat edited replaced"), content+content)
	}
	rig.Must(t, os.Remove(work+"/edited"))
	recreated := h.Sh("box", "cd /work; test -e edited || echo again > edited; cat edited")
	rig.Equal(t, "a file that the host deleted", recreated, "again")

	// The agent serves the mount, so it could block itself when it starts a program or edits a file there.
	h.Sh("box", "cp /bin/busybox /work")
	for range 10 {
		output := h.Run("exec", "box", "-w", "/work", "--", "./busybox", "pwd")
		rig.Equal(t, "a program in the mount", output, "/work\n")
	}
	h.Run("file", "edit", "box", "/work/edited", "again", "anew")
	rig.Equal(t, "an edit in the mount", read(t, work+"/edited"), "anew\n")
	h.Refused("invalid_argument", "file", "rm", "box", "/work", "-r")

	rig.Must(t, os.RemoveAll(work))
	write(t, work+"/fresh", "")
	rig.Equal(t, "a folder that was made anew", h.Sh("box", "ls /work"), "fresh")
}

func testAgainstRoot(t *testing.T, h *rig.Home, _ string) {
	frozen := folder(t, "f", "kept")
	guarded := folder(t,
		"in/.env", "canary",
		"in/conf/key", "canary",
		"in/app/.env", "canary",
		"outside", "canary",
	) + "/in"
	rig.Must(t, os.Link(guarded+"/.env", guarded+"/hard"))
	rig.Must(t, os.Symlink("../outside", guarded+"/exit"))
	h.Run("set", "box", "--mount", frozen+":/frozen:ro")
	h.Run("set", "box", "--mount", guarded+":/guarded", "--hide", ".env", "--hide", "conf/key")

	before := describe(t, frozen)
	rig.Equal(t, "the read-only file", h.Sh("box", `cd /frozen; mount -o remount,rw /frozen || exit
		exec 2>/dev/null; echo x > f; echo x >> f; touch f new; chmod 777 f;
		truncate -s 0 f; mv f g; ln f h; mkdir d; rm f; cat f`), "kept")
	rig.Equal(t, "the read-only folder", describe(t, frozen), before)

	seen := h.Sh("box", `cd /guarded; exec 2>&1; mount -o remount,suid,dev /guarded
		cat .env .ENV conf/key hard exit ../guarded/.env; ln -s .env soft; cat soft; ln .env mine; cat mine
		mv conf other; cat other/key; mv app moved; cat moved/.env; grep -r . .
		echo x > .env; echo x > hard; echo x > y; mv y .env; rm -rf conf .env
		mknod null c 1 3; touch tool; chmod 6755 tool; true`)
	if strings.Contains(seen, "canary") {
		t.Errorf("root saw a secret:\n%s", seen)
	}
	rig.Equal(t, "the host's folder", names(t, guarded), ".env conf exit hard moved soft tool y")
	rig.Equal(t, "the secrets", read(t, guarded+"/.env")+read(t, guarded+"/conf/key"), "canarycanary")
	rig.Contains(t, describe(t, guarded), "/tool -rwxr-xr-x")
	h.Refused("not_found", "file", "read", "box", "/guarded/.env")

	h.Run("set", "box", "--hide", "f")
	visible := h.Sh("box", "ls -A /frozen; ls /guarded/.env 2>/dev/null; ls /guarded/y")
	rig.Equal(t, "after a further glob", visible, "/guarded/y")
	h.Run("set", "box", "--unmount", "/frozen", "--unmount", "/guarded/")
	rig.Equal(t, "mounts left", h.Sh("box", "grep -c fuse.mirage /proc/mounts"), "1")
}

func testRefusedMounts(t *testing.T, h *rig.Home, work string) {
	dir := folder(t, "file", "")
	rig.Must(t, os.Symlink(h.Dir, dir+"/link"))
	for mount, code := range map[string]string{
		h.Dir + ":/x:ro":            "denied",
		h.Path("vms") + ":/x":       "denied",
		filepath.Dir(h.Dir) + ":/x": "denied",
		dir + "/link:/x":            "denied",
		dir + "/missing:/x":         "not_found",
		dir + "/file:/bin":          "invalid_argument",
		"/dev/null:/x":              "unsupported",
		dir:                         "invalid_argument",
		dir + ":x":                  "invalid_argument",
		dir + ":/":                  "invalid_argument",
		dir + ":/etc/passwd":        "invalid_argument",
	} {
		h.Refused(code, "set", "box", "--mount", mount)
	}
	h.Refused("denied", "run", "--mount", h.Dir+":/x", "--", "true")
	h.Refused("invalid_argument", "run", "--hide", ".env", "--", "true")
	mounts := rig.JSON[struct{ Mounts []struct{ Host string } }](h, "info", "box").Mounts
	rig.Equal(t, "the mounts are as they were", len(mounts) == 1 && mounts[0].Host == work, true)

	h.Run("create", "later", "--mount", dir+":/x")
	rig.Must(t, os.RemoveAll(dir))
	rig.Contains(t, h.Refused("not_found", "start", "later"), "--unmount")
}

func testSnapshots(t *testing.T, h *rig.Home, work string) {
	// One process sits in the mount with a file open, and another never stops using it.
	h.Sh("box", `mkdir /work/in && cd /work/in && touch log && mkfifo /tmp/pipe && exec >/dev/null 2>&1
		(exec 3>>log; while read -r word < /tmp/pipe; do echo "$word" >&3; done) &
		(while cat log; do :; done; touch /tmp/failed) &`)
	say := func(name, want string) {
		t.Helper()
		h.Sh(name, "echo "+name+" > /tmp/pipe")
		rig.Eventually(t, "the log is "+want, func() bool {
			return strings.Join(strings.Fields(read(t, work+"/in/log")), " ") == want
		})
		h.Sh(name, "test ! -e /tmp/failed")
	}
	warns := func(args ...string) {
		t.Helper()
		notices := rig.JSON[struct{ Notices []string }](h, args...).Notices
		rig.Contains(t, strings.Join(notices, " "), work, "shared", "not reverted")
	}
	warns("snapshot", "box", "s")
	say("box", "box")
	warns("clone", "box@s", "fork", "--start")
	say("fork", "box fork")
	h.Run("rm", "--force", "fork")
	warns("revert", "box", "s")
	say("box", "box fork box")

	h.Run("clone", "box@s", "bare", "--mount", "", "--start")
	rig.Equal(t, "a fork without the mount", h.Sh("bare", "ls /work"), "")
	h.Run("rm", "--force", "bare")
	h.Run("restart", "box")
	rig.Equal(t, "after a boot", h.Sh("box", "ls /work/in"), "log")
}

func testNestedMounts(t *testing.T, h *rig.Home, work string) {
	write(t, work+"/data/f", "kept")
	write(t, work+"/data/key", "canary")
	write(t, work+"/modules/hosts", "")
	h.Run("set", "box", "-v", "/work/modules", "-v", work+"/data:/work/data:ro,z", "--hide", "key")
	const show = "cd /work; cat data/f modules/own; ls data modules"
	const shown = "keptown\ndata:\nf\n\nmodules:\nown"
	rig.Equal(t, "all three", h.Sh("box", "echo own > /work/modules/own; "+show), shown)

	h.Run("snapshot", "box", "s")
	other := folder(t, "mark", "other\n")
	h.Run("clone", "box@s", "fork", "--mount", other+":/work", "--start")
	rig.Equal(t, "a fork with another outer mount", h.Sh("fork", "cat /work/mark; "+show), "other\n"+shown)
	h.Run("rm", "--force", "--purge", "fork")
	h.Run("restart", "box")
	rig.Equal(t, "after a boot", h.Sh("box", show), shown)

	seen := h.Sh("box", `umount /work/data || exit; cd /work; exec 2>/dev/null
		echo x > data/f; touch data/new; rm data/f; mv data moved; cat */key; true`)
	rig.Equal(t, "the hidden file beneath the inner mount", seen, "")
	rig.Equal(t, "the read-only file", read(t, work+"/data/f"), "kept")
	rig.Equal(t, "the host's folders", names(t, work+"/data")+" "+names(t, work+"/modules"), "f key hosts")
}

func testSingleFiles(t *testing.T, h *rig.Home, work string) {
	dir := folder(t, "app.conf", "one", "log", "", "beside", "two")
	h.Run("set", "box", "--mount", dir+"/app.conf:/etc/app.conf:ro", "--mount", dir+"/log:/work/log")
	const change = "echo x 2>/dev/null > /etc/app.conf; echo line >> /work/log; cat /etc/app.conf"
	rig.Equal(t, "the read-only file", h.Sh("box", change), "one")
	rig.Equal(t, "the writable file", read(t, dir+"/log"), "line\n")
	rig.Equal(t, "the outer mount's folder", names(t, work), "")

	h.Run("set", "box", "--mount", dir+"/log:/srv/app/log")
	h.Sh("box", "touch /srv/app/other")
	h.Refused("invalid_argument", "file", "rm", "-r", "box", "/srv/app")
	rig.Equal(t, "what a refused deletion leaves", h.Sh("box", "ls /srv/app"), "log\nother")

	h.Sh("box", `mkfifo /tmp/go /tmp/read; exec 3</etc/app.conf
		(read -r _ < /tmp/go; cat <&3 > /tmp/read) >/dev/null 2>&1 &`)
	rig.Must(t, os.Rename(dir+"/beside", dir+"/app.conf"))
	rig.Equal(t, "a file that the host replaced", h.Sh("box", "cat /etc/app.conf"), "two")
	rig.Equal(t, "a descriptor from before that", h.Sh("box", "echo > /tmp/go; cat /tmp/read"), "one")

	h.Sh("box", "umount /etc/app.conf")
	h.Run("set", "box", "--mount", dir+"/app.conf:/etc/app.conf:ro")
	rig.Equal(t, "after root had unmounted it", h.Sh("box", "cat /etc/app.conf"), "two")
}
