package policy_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/tests/rig"
)

func TestACopyBetweenVMsReadsOneAndWritesTheOther(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"prod", "dev"} {
		machinetest.Sh(t, w.host, machinetest.Running(t, w.host, name), "touch /f")
	}
	const between = `{"name":%q,"direction":"out","guest_path":"/f","to_vm":%q,"to_path":"/g"}`
	w.profile(`deny = ["file_write:prod"]`)
	w.agent.do("file_copy", between, "prod", "dev")
	w.agent.refused(api.CodeDenied, "file_copy", between, "dev", "prod")
	w.profile(`deny = ["file_read:prod"]`)
	w.agent.do("file_copy", between, "dev", "prod")
	w.agent.refused(api.CodeDenied, "file_copy", between, "prod", "dev")

	w.person.do("vm_configure", `{"name":"prod","mounts":[%q]}`, t.TempDir()+":/m")
	w.profile("")
	w.agent.refused(api.CodeDenied, "file_copy", between, "prod", "dev")
	w.agent.refused(api.CodeDenied, "file_copy", between, "dev", "prod")
}

func TestReadingASnapshotWakesNothingAndHoldsToItsID(t *testing.T) {
	w := newWorld(t)
	machinetest.Sh(t, w.host, machinetest.Running(t, w.host, "dev"), "echo old > /f")
	const snapshot = `{"name":"dev","snapshot":"s"}`
	const read = `{"name":"dev","snapshot":"s","path":"/f"}`
	w.person.do("vm_snapshot", snapshot)
	w.person.do("vm_suspend", `{"name":"dev"}`)
	rig.Contains(t, w.under("readonly").do("file_read", read), "old")
	rig.Equal(t, "the state", w.vm("dev").Status.State, api.StateSuspended)

	_, err := w.meanwhile(func() {
		w.person.do("snapshot_rename", `{"name":"dev","snapshot":"s","new_name":"t"}`)
		w.person.do("vm_snapshot", snapshot)
	}, "file_read", read)
	expectCode(t, "a snapshot that was replaced", err, api.CodeWrongState)
}
