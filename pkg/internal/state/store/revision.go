package store

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Several versions of Mirage can use one home: a supervisor or an MCP server outlives an
// upgrade. An older one would pass over a newer field, or erase it. So a kept VM's record
// has the lowest format that covers the fields in use, which older fronts refuse, and a
// field is not set while a supervisor that lacks it runs the VM.

// RecordRevision is the number of releases that came before this program's newest field.
const RecordRevision = 1

// newestRecordFormat is the highest format of a vm.json that this program reads.
const newestRecordFormat = format + RecordRevision

// addedIn has the revision of each field that the first release lacked, by its JSON path.
// A path covers the fields under it.
var addedIn = map[string]int{
	"anonymous":                       1,
	"inherited":                       1,
	"config.agent_pending":            1,
	"config.mac.min_cpus":             1,
	"config.mac.min_memory_mb":        1,
	"config.mounts.agent_hide":        1,
	"config.mounts.credentials":       1,
	"config.mounts.shown_credentials": 1,
	"config.mounts.writable":          1,
	"config.network.agent_secrets":    1,
	"config.network.author":           1,
	"files.agent_build":               1,
	"memory.jobs":                     1,
	"files.unsynced":                  1,
}

// HasOlderSupervisor reports whether the VM is run by a supervisor that would pass
// over some of a record's fields.
func (r Record) HasOlderSupervisor() bool {
	return r.Status.State.Live() && r.Status.Revision < RecordRevision
}

// newFields lists the paths in addedIn that the record has a value at.
func (r Record) newFields() (paths []string) {
	encoded, _ := json.Marshal(r) // plain data always encodes
	var tree any
	_ = json.Unmarshal(encoded, &tree)
	for path := range addedIn {
		if hasValue(tree, strings.Split(path, ".")) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// hasValue follows a path through decoded JSON, and through every item of a list.
func hasValue(tree any, path []string) bool {
	if len(path) == 0 {
		return tree != nil
	}
	switch tree := tree.(type) {
	case map[string]any:
		return hasValue(tree[path[0]], path[1:])
	case []any:
		return slices.ContainsFunc(tree, func(item any) bool { return hasValue(item, path) })
	}
	return false
}

// neededFormat is the lowest format whose readers know every field that the record uses.
func (r Record) neededFormat() int {
	revision := 0
	for _, path := range r.newFields() {
		revision = max(revision, addedIn[path])
	}
	return format + revision
}

// checkSupervisorKnows refuses a record that has gained a field which the VM's supervisor lacks.
func (r Record) checkSupervisorKnows(fieldsBefore []string) error {
	for _, path := range r.newFields() {
		if addedIn[path] > r.Status.Revision && !slices.Contains(fieldsBefore, path) {
			return errdefs.New(api.CodeWrongState, "%s was started by an older Mirage, which would erase %s", r.Name, path).
				WithHint("Restart it first, or keep its processes with `mirage suspend %[1]s` (vm_suspend) and "+
					"`mirage start %[1]s` (vm_start). Nothing was changed.", r.Name)
		}
	}
	return nil
}
