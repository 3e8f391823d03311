package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestWaitingForAConditionTakesTheRightToRunCommands(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","start":true}`)
	for _, keys := range []string{`deny = ['vm_exec']`, `allow = ['@read']`} {
		w.profile(keys)
		w.agent.do("vm_info", `{"name":"box","wait_s":1}`)
		w.agent.do("vm_info", `{"name":"box","healthy":true}`)
		for _, condition := range []string{`"exec":"touch /ran"`, `"port":80`, `"http":"localhost"`} {
			w.agent.refused(api.CodeDenied, "vm_info", `{"name":"box",%s}`, condition)
		}
	}
	w.profile(w.command(t.TempDir(), `grep -q '"op":"vm_exec"' && exit 1; echo '{"decision":"allow"}'`))
	w.agent.do("vm_info", `{"name":"box"}`)
	w.agent.refused(api.CodeDenied, "vm_info", `{"name":"box","exec":"touch /ran"}`)

	w.profile(`ask = ['vm_exec']`)
	w.answer(w.agent.asks("vm_info", `{"name":"box","exec":"test ! -e /ran"}`), true)
	w.agent.do("vm_info", `{"name":"box","exec":"test ! -e /ran"}`)
}

func TestAPersonsWaitIsInTheTrailOnlyIfItActs(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","start":true}`)
	w.person.do("vm_info", `{"name":"box"}`)
	w.person.do("vm_info", `{"name":"box","exec":"echo probe"}`)
	trail, err := os.ReadFile(filepath.Join(w.host.Home.AuditDir(), "audit.jsonl"))
	rig.Must(t, err)
	rig.Equal(t, "the lines of vm_info", strings.Count(string(trail), `"op":"vm_info"`), 2)
	rig.Contains(t, string(trail), `"op":"vm_info","effect":"change"`, "echo probe")
}
