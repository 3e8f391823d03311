package policy_test

import (
	"crypto/rand"
	"os"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/tests/rig"
)

func TestAskingForCheckpointsTakesTheRightToSnapshot(t *testing.T) {
	w := newWorld(t)
	w.profile(`allow = ['vm_create', 'vm_configure']`)
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"box","checkpoints":2}`)
	w.agent.do("vm_create", `{"name":"box","checkpoints":0}`)
	w.agent.refused(api.CodeDenied, "vm_configure", `{"name":"box","checkpoints":2}`)
	w.under("sandbox").do("vm_create", `{"name":"own","checkpoints":2}`)
}

func TestAPersonsCheckpointsHoldForAnAgent(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","start":true,"checkpoints":2}`)
	w.profile(`deny = ['vm_snapshot', 'snapshot_delete', 'file_delete']`)
	rig.Contains(t, w.agent.do("vm_exec", `{"name":"box","command":"true"}`), `"checkpoint":"checkpoint-1"`)
	w.agent.refused(api.CodeDenied, "file_delete", `{"name":"box","path":"/f"}`)
	w.agent.refused(api.CodeDenied, "vm_configure", `{"name":"box","checkpoints":0}`)
	w.agent.refused(api.CodeDenied, "vm_configure", `{"name":"box","checkpoints":1}`)
	w.agent.do("vm_configure", `{"name":"box","checkpoints":2}`)
	expectList(t, "the snapshots", w.vm("box").Snapshots().Names(), "checkpoint-1")

	// They skip the trash, so even an agent that may delete snapshots has to ask.
	w.profile("")
	w.answer(w.agent.asks("vm_configure", `{"name":"box","checkpoints":0}`), true)
	w.agent.do("vm_configure", `{"name":"box","checkpoints":0}`)
	expectList(t, "the snapshots", w.vm("box").Snapshots().Names())
}

func TestARiseThatHasBecomeAFallIsRefused(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","checkpoints":2}`)
	raise := func() { w.person.do("vm_configure", `{"name":"box","checkpoints":50}`) }
	_, err := w.meanwhile(raise, "vm_configure", `{"name":"box","checkpoints":3}`)
	expectCode(t, "the agent's call", err, api.CodeWrongState)
	rig.Equal(t, "the setting", w.vm("box").Checkpoints.Keep, 50)
}

func TestOnlyACallersOwnCheckpointsAreHeldToItsQuota(t *testing.T) {
	w := newWorld(t)
	w.profile("max_disk = '64M'")
	w.person.do("vm_create", `{"name":"persons","start":true,"checkpoints":2}`)
	w.agent.do("vm_create", `{"name":"own","start":true,"checkpoints":2}`)
	w.agent.do("vm_exec", `{"name":"own","command":"true"}`)
	filler := make([]byte, 65<<20)
	_, _ = rand.Read(filler)
	rig.Must(t, os.WriteFile(w.vm("own").Path("filler"), filler, 0o600))

	_, err := w.agent.try("vm_exec", `{"name":"own","command":"true"}`)
	expectCode(t, "a command at the quota", err, api.CodeLimitExceeded)
	rig.Contains(t, err.Error(), "no room for a checkpoint of own")
	rig.Contains(t, errdefs.From(err).Hint, "--checkpoints")
	w.agent.do("file_list", `{"name":"own","path":"/"}`)
	w.agent.do("vm_exec", `{"name":"persons","command":"true"}`)

	w.agent.do("vm_configure", `{"name":"own","checkpoints":0}`)
	w.agent.do("vm_exec", `{"name":"own","command":"true"}`)
}
