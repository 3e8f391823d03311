package policy_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// readAll prints all that a guest has under /m.
const readAll = `find /m -type f -exec cat {} +; find /m`

// newHidingWorld has the VM dev, whose mount of the folder app hides each file that says so.
func newHidingWorld(t *testing.T) *world {
	w := newWorld(t)
	for _, name := range []string{"app/notes.priv", "app/src/more.PRIV", "app/src/db/pass", "app/vault/key", "app/src/real", "app/src/whole"} {
		w.write(name, "HIDDEN "+name+"\n")
	}
	w.write("app/src/main.c", "shown\n")
	w.write("notes.priv", "beside the mount\n")
	rig.Must(t, os.Symlink("../src/real", filepath.Join(w.project, "app/src/link.priv")))
	w.person.do("vm_create", `{"name":"dev","start":true,"mounts":["app:/m"]}`)
	w.person.do("vm_snapshot", `{"name":"dev","snapshot":"before"}`)
	w.person.do("vm_configure", `{"name":"dev","hide":["*.priv","src/db/pass","vault/","/m/src/whole"]}`)
	return w
}

func expectHidden(t *testing.T, result string) {
	t.Helper()
	var command struct{ Stdout string }
	rig.Must(t, json.Unmarshal([]byte(result), &command))
	if strings.Contains(command.Stdout, "HIDDEN") || strings.Contains(command.Stdout, "vault") || !strings.Contains(command.Stdout, "shown") {
		t.Errorf("the guest sees:\n%s", command.Stdout)
	}
}

func (c caller) readAll(name string) string {
	c.world.t.Helper()
	return c.do("vm_exec", `{"name":%q,"command":%q}`, name, readAll)
}

func TestAnAgentCannotWidenWhatAPersonHid(t *testing.T) {
	type step struct{ operation, args string }
	set := func(args string) step { return step{"vm_configure", `{"name":"dev",` + args + `}`} }
	for name, steps := range map[string][]step{
		"mounting again":     {set(`"mounts":["app:/m"],"hide":["other"]`)},
		"read-only":          {set(`"mounts":["app:/m:ro"]`)},
		"exceptions":         {set(`"hide":["!*.priv","!vault","!pass","!whole"]`), set(`"hide":["!*"]`)},
		"its globs as own":   {set(`"hide":["*.priv","vault/"]`), set(`"mounts":["app:/m"],"hide":["x"]`)},
		"another guest path": {set(`"unmount":["/m"],"mounts":["app:/m/other"]`)},
		"the parent":         {set(`"mounts":[".:/m"],"hide":["!**"]`)},
		"a child":            {set(`"mounts":["app/src:/m"]`)},
		"unmounting first":   {set(`"unmount":["/m"]`), set(`"mounts":["app:/m"]`)},
		"dropping all":       {set(`"mounts":[]`), {"vm_revert", `{"name":"dev"}`}, set(`"mounts":["app:/m"]`)},
		"a revert":           {{"vm_revert", `{"name":"dev","snapshot":"before"}`}},
		"a new VM of its name": {
			{"vm_delete", `{"name":"dev","confirm":true,"force":true}`},
			{"vm_create", `{"name":"dev","start":true,"mounts":["app:/m"]}`},
		},
		"a clone": {
			set(`"new_name":"old"`),
			{"vm_clone", `{"source":"old@before","name":"dev","start":true,"mounts":[]}`},
			set(`"mounts":["app:/m"],"hide":["x"]`),
		},
		"a copy in": {set(`"mounts":[]`), {"file_copy", `{"name":"dev","direction":"in","host_path":".","guest_path":"/m/in","exclude":["!*"]}`}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newHidingWorld(t)
			for _, step := range steps {
				w.agent.do(step.operation, "%s", step.args)
			}
			expectHidden(t, w.agent.readAll("dev"))
		})
	}
}

func TestARunHidesItToo(t *testing.T) {
	w := newHidingWorld(t)
	for _, args := range []string{
		`"image":"dev@before"`,
		`"image":"dev","hide":["!*.priv"]`,
		`"image":"dev","mounts":["app:/m"],"hide":["x"]`,
		`"copy_in":["app:/m"]`,
	} {
		expectHidden(t, w.agent.do("vm_run", `{"command":%q,%s}`, readAll, args))
	}
	result := w.agent.do("vm_run", `{"command":%q,"mounts":[".:/m"]}`, "mv /m/app /m/moved; "+readAll)
	expectHidden(t, result)
	rig.Contains(t, result, "beside the mount")
	rig.Contains(t, result, "what a person has hidden")
}

func TestNamingWhatIsHiddenAsks(t *testing.T) {
	w := newHidingWorld(t)
	w.person.do("vm_stop", `{"name":"dev"}`)
	rig.Must(t, os.Symlink("app/vault", filepath.Join(w.project, "way")))
	for _, path := range []string{"app/notes.priv", "app/vault", "way/key", "app/src/real"} {
		w.agent.refused(api.CodeApprovalRequired, "vm_run", `{"command":"true","copy_in":["%s:/f"]}`, path)
		w.agent.refused(api.CodeApprovalRequired, "vm_create", `{"name":"new","disk":%q}`, path)
	}
	const mount = `{"command":"cat /m/key","mounts":["way:/m"]}`
	w.answer(w.agent.asks("vm_run", mount), true)
	rig.Contains(t, w.agent.do("vm_run", mount), "HIDDEN")
}

func TestACopyOutLeavesWhatIsHiddenAlone(t *testing.T) {
	w := newHidingWorld(t)
	w.agent.do("vm_configure", `{"name":"dev","mounts":[]}`)
	w.agent.do("vm_exec", `{"name":"dev","command":%q}`,
		"mkdir -p /o/app/src /o/app/vault; cd /o/app; for f in notes.priv src/link.priv src/new.c vault/key; do echo guest > $f; done")
	const copyOut = `{"name":"dev","direction":"out","guest_path":%q,"host_path":%q}`
	content := func(name string) string {
		data, err := os.ReadFile(filepath.Join(w.project, name))
		rig.Must(t, err)
		return string(data)
	}

	for _, paths := range [][2]string{{"/o/.", "."}, {"/o/app", "."}, {"/o/app/.", "app"}, {"/o/app/src", "app"}} {
		rig.Contains(t, w.agent.do("file_copy", copyOut, paths[0], paths[1]), "a person has hidden")
	}
	w.agent.refused(api.CodeDenied, "file_copy", copyOut, "/o/app/notes.priv", "app")
	w.agent.refused(api.CodeDenied, "file_copy", copyOut, "/o/app/vault", "app/")
	w.agent.refused(api.CodeApprovalRequired, "file_copy", copyOut, "/o/app/notes.priv", "app/vault/new/file")
	w.agent.refused(api.CodeApprovalRequired, "vm_export", `{"name":"dev","path":"app/notes.priv"}`)
	rig.Equal(t, "the file that is not hidden", content("app/src/new.c"), "guest\n")
	for _, name := range []string{"app/notes.priv", "app/src/link.priv", "app/vault/key"} {
		rig.Contains(t, content(name), "HIDDEN")
	}

	w.answer(w.agent.asks("file_copy", copyOut, "/o/app/vault/key", "app/vault"), true)
	w.agent.do("file_copy", copyOut, "/o/app/vault/key", "app/vault")
	rig.Equal(t, "the file that a person let it write", content("app/vault/key"), "guest\n")
	w.person.do("file_copy", copyOut, "/o/app/.", "app")
	rig.Equal(t, "the file that a person copied", content("app/notes.priv"), "guest\n")
}

func TestWhoMayShowItAgain(t *testing.T) {
	w := newHidingWorld(t)
	const run = `{"command":"cat /m/notes.priv","mounts":["app:/m"]}`
	rig.Contains(t, w.person.do("vm_run", run), "HIDDEN")
	rig.Contains(t, w.under("full").do("vm_run", run), "HIDDEN")

	// An agent's own globs are its own to change, and bind nobody else.
	w.agent.do("vm_configure", `{"name":"dev","hide":["main.c"]}`)
	expectHidden(t, w.agent.do("vm_run", `{"command":%q,"mounts":["app:/m"]}`, readAll))
	w.agent.do("vm_configure", `{"name":"dev","mounts":["app:/m"],"hide":["x"]}`)
	expectHidden(t, w.agent.readAll("dev"))

	w.agent.do("vm_configure", `{"name":"dev","unmount":["/m"]}`)
	w.person.do("vm_configure", `{"name":"dev","mounts":["app:/m"]}`)
	rig.Contains(t, w.agent.do("vm_run", run), "HIDDEN")

	w.person.do("vm_configure", `{"name":"dev","hide":["*.priv"]}`)
	w.agent.do("vm_configure", `{"name":"dev","unmount":["/m"],"mounts":["app:/other"]}`)
	w.person.do("vm_configure", `{"name":"dev","unmount":["/other"]}`)
	rig.Contains(t, w.agent.do("vm_run", run), "HIDDEN")
}

func TestAnAgentAsksBeforeItPurgesTheLastWordOnIt(t *testing.T) {
	w := newWorld(t)
	w.agent.do("vm_create", `{"name":"own","mounts":[".:/m"]}`)
	w.person.do("vm_configure", `{"name":"own","hide":["*.priv"]}`)
	w.agent.do("vm_clone", `{"source":"own","name":"copy"}`)
	w.agent.do("vm_delete", `{"name":"copy","confirm":true,"purge":true}`)
	w.agent.refused(api.CodeApprovalRequired, "vm_delete", `{"name":"own","confirm":true,"purge":true}`)
	w.agent.do("vm_delete", `{"name":"own","confirm":true}`)
	w.agent.refused(api.CodeApprovalRequired, "vm_purge", `{"confirm":true}`)
}
