package policy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// sh runs a shell line in the VM dev, and returns what it printed.
func (c caller) sh(line string) string {
	c.world.t.Helper()
	var result struct{ Stdout, Stderr string }
	rig.Must(c.world.t, json.Unmarshal([]byte(c.do("vm_exec", `{"name":"dev","command":%q}`, line)), &result))
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// Each mount has a file that names it. So each path must show the file of what was put there last.
func TestMountsOfAnyKindComeAndGoInAnyOrder(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"dev","start":true}`)
	paths := []string{"/a", "/a/b", "/a/b/c/d", "/a/b/c/d/e", "/a/f", "/a-b"}
	for _, path := range paths {
		w.person.sh(fmt.Sprintf("mkdir -p %s; echo disk > %[1]s/mark", path))
		for _, host := range []string{"one", "two"} {
			w.write(host+strings.ReplaceAll(path, "/", "_")+"/mark", host+"\n")
		}
	}
	step := rapid.Custom(func(t *rapid.T) map[string]string {
		sources := rapid.SampledFrom([]string{"one", "two", "disk", ""})
		return rapid.MapOfN(rapid.SampledFrom(paths), sources, 1, 3).Draw(t, "changes")
	})
	shown := map[string]string{}
	for seed := range 40 {
		changes := step.Example(seed)
		args := api.ConfigureArgs{Name: "dev"}
		for path, source := range changes {
			shown[path] = source
			switch source {
			case "":
				delete(shown, path)
				args.Unmount = append(args.Unmount, path)
			case "disk":
				args.Volumes = append(args.Volumes, path)
			default:
				args.Volumes = append(args.Volumes, "./"+source+strings.ReplaceAll(path, "/", "_")+":"+path)
			}
		}
		encoded, err := json.Marshal(args)
		rig.Must(t, err)
		w.person.do("vm_configure", "%s", encoded)

		var want []string
		wanted := slices.Sorted(maps.Keys(shown))
		for _, path := range wanted {
			want = append(want, shown[path])
		}
		got := w.person.sh("for d in " + strings.Join(wanted, " ") + "; do cat $d/mark; done")
		rig.Equal(t, fmt.Sprint("after ", changes, " of ", shown), got, strings.Join(want, "\n"))
		hostMounts := len(slices.DeleteFunc(want, func(source string) bool { return source == "disk" }))
		rig.Equal(t, "the host's mounts", w.person.sh("grep -c fuse.mirage /proc/mounts"), fmt.Sprint(hostMounts))
	}
	w.person.do("vm_configure", `{"name":"dev","mounts":[],"volumes":[]}`)
	rig.Equal(t, "mounts left", w.person.sh("grep -c ' /a' /proc/mounts"), "0")
}

func TestAnInnerMountKeepsItsOpenFilesWhileTheOuterOneChanges(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"one/f", "two/f", "logs/log"} {
		w.write(name, "")
	}
	w.person.do("vm_create", `{"name":"dev","start":true,"mounts":["logs:/w/logs"]}`)
	w.person.sh(`mkfifo /tmp/in /tmp/out; exec >/dev/null 2>&1
		(exec 3>>/w/logs/log; while read -r word </tmp/in; do echo $word >&3; echo >/tmp/out; done) &`)
	for i, change := range []string{`"mounts":["one:/w"]`, `"mounts":["two:/w"]`, `"unmount":["/w"]`} {
		w.person.do("vm_configure", `{"name":"dev",%s}`, change)
		lines := w.person.sh("echo x >/tmp/in; read </tmp/out; wc -l </w/logs/log")
		rig.Equal(t, "lines after "+change, lines, fmt.Sprint(i+1))
	}
}

func TestNoLinkLeadsAMountIntoAnother(t *testing.T) {
	w := newWorld(t)
	w.write("app/f", "outer")
	w.write("data/f", "inner")
	w.person.do("vm_create", `{"name":"dev","start":true}`)
	w.person.sh("mkdir -p /srv/app; ln -s srv/app /app; ln -s /srv /top; ln -s /etc /srv/app/way")
	w.person.do("vm_configure", `{"name":"dev","mounts":["data:/app/data","app:/app"]}`)
	rig.Equal(t, "behind a link of the disk", w.person.sh("cd /srv/app; cat f data/f"), "outerinner")
	for _, volume := range []string{"./data:/srv/app/x", "./data:/top", "/srv/app/x", "/app/way/x"} {
		w.person.refused(api.CodeInvalidArgument, "vm_configure", `{"name":"dev","volumes":[%q]}`, volume)
	}
	rig.Equal(t, "after the refusals", w.person.sh("cd /app; cat f data/f; test ! -e /etc/x"), "outerinner")
}

func TestALocalFolderIsOnTheDiskAtItsOwnPath(t *testing.T) {
	w := newWorld(t)
	w.write("app/modules/hosts", "")
	w.person.do("vm_create", `{"name":"dev","start":true,"volumes":["/w/modules"]}`)
	w.person.sh("touch /w/modules/before")
	w.person.do("vm_snapshot", `{"name":"dev","snapshot":"s"}`)
	w.person.do("vm_configure", `{"name":"dev","mounts":["app:/w"]}`)
	rig.Equal(t, "in the mount", w.person.sh("cd /w/modules; touch after; echo *"), "after before")
	rig.Contains(t, w.person.do("vm_info", `{"name":"dev"}`), `"local_dirs":["/w/modules"]`)
	w.person.do("vm_revert", `{"name":"dev","snapshot":"s"}`)
	rig.Equal(t, "after a revert", w.person.sh("ls /w/modules"), "before")
	w.person.do("vm_configure", `{"name":"dev","unmount":["/w/modules"]}`)
	rig.Equal(t, "without it", w.person.sh("ls /w/modules"), "hosts")

	const run = `{"workspace":"app","volumes":["/workspace/modules"],"command":"ls -d modules; ls modules"}`
	rig.Contains(t, w.person.do("vm_run", run), `"stdout":"modules\n"`)
}

func TestASingleFileIsJudgedAsItsCopyIs(t *testing.T) {
	w := newHidingWorld(t)
	w.write(".env", "TOKEN=1")
	inProject := func(name string) string { return filepath.Join(w.project, name) }
	rig.Must(t, os.Link(inProject(".env"), inProject("env-link")))
	rig.Must(t, os.Link(inProject("app/notes.priv"), inProject("app/notes-link")))
	rig.Must(t, unix.Mkfifo(inProject("pipe"), 0o600))
	for _, argument := range []string{"mounts", "volumes"} {
		create := `{"name":"` + argument + `","` + argument + `":["%s:/f:ro"]}`
		for _, path := range []string{".env", "env-link", "app/vault/key", "app/src/real", "app/notes-link"} {
			w.agent.refused(api.CodeApprovalRequired, "vm_create", create, "./"+path)
		}
		w.agent.refused(api.CodeDenied, "vm_create", create, w.host.Home.SettingsFile())
		w.person.refused(api.CodeDenied, "vm_create", create, w.host.Home.SettingsFile())
		w.agent.refused(api.CodeUnsupported, "vm_create", create, "./pipe")
		w.agent.do("vm_create", create, "./app/src/main.c")
	}
	w.person.refused(api.CodeInvalidArgument, "vm_create", `{"name":"x","mounts":[".env:/f","app:/f/in"]}`)
	w.person.refused(api.CodeInvalidArgument, "vm_create", `{"name":"x","mounts":[".env:/f"],"hide":["x"]}`)
	w.person.refused(api.CodeInvalidArgument, "vm_create", `{"name":"x","mounts":["app:/f"],"volumes":["/f"]}`)
}
