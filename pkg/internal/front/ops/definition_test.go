package ops

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// undeclared names what an operation has left out, of the facts that every one must state.
func undeclared(operation op.Description) []string {
	facts := operation.Facts()
	var missing []string
	for name, isMissing := range map[string]bool{
		"Toolset":     facts.Toolset == "",
		"Effect":      facts.Effect == "",
		"AmountsTo":   facts.AmountsTo == nil,
		"Reach":       facts.Reach == 0,
		"Sandbox":     facts.Sandbox == 0,
		"Cost":        facts.Cost == 0,
		"Route":       facts.Route == 0,
		"Title":       facts.IsTool() && facts.Title == "",
		"Description": facts.IsTool() && facts.Description == "",
	} {
		if isMissing {
			missing = append(missing, name)
		}
	}
	kinds := []api.Content{
		api.HoldsText, api.HoldsData, api.HoldsEnv, api.HoldsCommand, api.HoldsArgv, api.HoldsService,
		api.HoldsHostPath, api.HoldsVolume, api.HoldsFrontPath,
	}
	for path, argument := range operation.Contents() {
		if !slices.Contains(kinds, argument.Holds) {
			missing = append(missing, "the tag holds of "+path)
		}
	}
	slices.Sort(missing)
	return missing
}

func TestEveryOperationDeclaresItsFacts(t *testing.T) {
	for _, operation := range Catalog() {
		if missing := undeclared(operation); len(missing) > 0 {
			t.Errorf("%s does not declare: %s", operation.Facts().Name, strings.Join(missing, ", "))
		}
	}
}

func TestAnUndeclaredFactIsNoticed(t *testing.T) {
	type args struct {
		Name  string `json:"name" pattern:"name"`
		Steps []struct {
			Token string `json:"token"`
		} `json:"steps"`
	}
	got := undeclared(op.Describe[args, struct{}](op.Facts{Name: "new", Effect: op.Change}))
	const want = "AmountsTo, Cost, Reach, Route, Sandbox, Toolset, the tag holds of steps.token"
	rig.Equal(t, "what is missing", strings.Join(got, ", "), want)
}

func TestFactsAgreeWithEachOther(t *testing.T) {
	for _, operation := range Catalog() {
		facts := operation.Facts()
		hasArgument := func(name string) bool { return operation.InputSchema().Properties[name] != nil }
		for _, name := range slices.Concat(facts.Unlisted, facts.NeverEmpty) {
			if !hasArgument(name) {
				t.Errorf("%s has no argument %s", facts.Name, name)
			}
		}
		for problem, applies := range map[string]bool{
			"goes to its VM's host, but has no argument name": !hasArgument("name") &&
				(facts.Route == op.ToOwner || facts.Route == op.ToOwnerOrAny),
			"is placed, but makes no VM":           facts.Route == op.ToPlacement && facts.Making == nil,
			"is in the sandbox, but is no tool":    facts.Sandbox == op.InSandbox && !facts.IsTool(),
			"only reads, but takes room on a disk": facts.Effect == op.Read && facts.Cost != op.Free,
		} {
			if applies {
				t.Errorf("%s %s", facts.Name, problem)
			}
		}
	}
}

// declaresChanges reports whether the definition has changes, and whether its result can name a checkpoint.
func (d *definition[Args, P, Out]) declaresChanges() (declared, isUndoable bool) {
	_, isUndoable = any(new(Out)).(undoableResult)
	return d.changes != nil, isUndoable
}

// A new operation that overwrites something in a guest cannot go without a checkpoint by oversight.
func TestWhatCanOverwriteInAGuestTakesACheckpoint(t *testing.T) {
	exempt := map[string]string{
		"job_input":    "its command had one",
		"vm_input":     "a few clicks would push out the checkpoints of all commands",
		"vm_apply":     "it writes to the host, and has an undo of its own",
		"vm_export":    "it writes to the host",
		"vm_forward":   "it changes a setting",
		"vm_matrix":    "its commands run in throw-away VMs",
		"image_commit": "it writes an image",
		"vm_start":     "it goes back to a snapshot, and has the trash",
		"vm_prep":      "it sets a guest up",
		"vm_autologin": "it sets a guest up",
	}
	for name, operation := range registered {
		facts := operation.Facts()
		usesExistingGuest := facts.Reach == op.UsesGuest && facts.Making == nil
		overwrites := usesExistingGuest && (facts.Overwrites || facts.Effect == op.Destroy)
		declared, isUndoable := operation.(interface{ declaresChanges() (bool, bool) }).declaresChanges()
		if overwrites && !declared && exempt[name] == "" {
			t.Errorf("%s can overwrite something in a guest, so its definition needs changes", name)
		}
		if declared && facts.IsTool() && !isUndoable {
			t.Errorf("%s takes a checkpoint, so its result must embed api.Undoable", name)
		}
	}
}

// A name in pkg/api with no definition would compile, and fail only when it is called or implied.
func TestEachNameInTheAPIHasOneFileThereAndOneHere(t *testing.T) {
	declaration := regexp.MustCompile(`(?m)^const \w+ Operation\[.*\] = "(\w+)"$`)
	var declared []string
	for _, path := range rig.Glob(t, rig.Checkout()+"/pkg/api/*.go") {
		source, err := os.ReadFile(path)
		rig.Must(t, err)
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			name := match[1]
			declared = append(declared, name)
			rig.Equal(t, "the file of "+name, filepath.Base(path), name+".go")
			rig.Equal(t, "files "+name+".go in ops", len(rig.Glob(t, name+".go")), 1)
		}
	}
	slices.Sort(declared)
	defined := slices.Sorted(maps.Keys(registered))
	rig.Equal(t, "the operations", strings.Join(defined, " "), strings.Join(declared, " "))
}

// The profile's documentation promises these. A new tool joins them only by choice.
func TestTheSandboxHasTheToolsThatItPromises(t *testing.T) {
	promised := strings.Fields(`vm_run vm_create vm_clone vm_start vm_stop vm_delete vm_exec vm_snapshot
		vm_revert vm_list vm_info vm_logs vm_screenshot vm_input vm_view image_list image_pull host_info
		file_copy file_delete file_edit file_list file_read file_search file_write
		job_cancel job_get job_input job_list`)
	for _, name := range promised {
		rig.Equal(t, name+" is in the sandbox", registered[name].Facts().Sandbox, op.InSandbox)
	}
	for _, operation := range Catalog() {
		facts := operation.Facts()
		if facts.Toolset == op.Manage && facts.Sandbox == op.InSandbox {
			t.Errorf("%s is in the toolset Manage, so it must be NotInSandbox: change one of the two", facts.Name)
		}
	}
}
