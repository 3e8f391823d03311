package policy_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// fillTrash puts a VM of the agent's in the trash that takes more than 64 MiB.
func (w *world) fillTrash(name string) (id string) {
	w.agent.do("vm_create", `{"name":%q}`, name)
	v := w.vm(name)
	content := make([]byte, 65<<20)
	_, _ = rand.Read(content)
	rig.Must(w.t, os.WriteFile(v.Path("filler"), content, 0o600))
	w.agent.do("vm_delete", `{"name":%q,"confirm":true}`, name)
	return v.ID
}

func TestAQuotasPurgeIsJudgedAndRecorded(t *testing.T) {
	for decision, want := range map[string]string{"allow": "ok", "deny": "denied", "ask": "denied"} {
		t.Run(decision, func(t *testing.T) {
			w, dir := newWorld(t), t.TempDir()
			id := w.fillTrash("old")
			w.profile("ttl = '1h'\nmax_disk = '64M'\n" + w.command(dir, fmt.Sprintf(`call=$(cat)
case $call in
*'"op":"vm_purge"'*) echo "$call" >>purges; echo '{"decision":"%s"}' ;;
*) echo '{"decision":"allow"}' ;;
esac`, decision)))

			if decision == "allow" {
				w.agent.do("vm_create", `{"name":"next"}`)
			} else {
				w.agent.refused(api.CodeLimitExceeded, "vm_create", `{"name":"next"}`)
			}
			rig.Equal(t, "the trash is empty", len(w.host.Home.Trashed()) == 0, decision == "allow")
			expectList(t, "the recorded purges", w.results("vm_purge"), want)
			asked, err := os.ReadFile(filepath.Join(dir, "purges"))
			rig.Must(t, err)
			for _, part := range []string{`"effect":"destroy"`, `"vms":["old"]`, `"for_quota":"vm_create"`, id} {
				rig.Contains(t, string(asked), part)
			}
		})
	}
}

func TestACallersImagesCountTowardItsQuota(t *testing.T) {
	w := newWorld(t)
	w.profile("max_disk = '64M'")
	w.write("large.tar", rootTar(t, 65<<20))
	w.write("small.tar", rootTar(t, 10))
	w.person.do("image_import", `{"path":"large.tar","image":"persons"}`)
	w.agent.do("vm_create", `{"name":"box"}`)
	w.agent.do("image_import", `{"path":"large.tar","image":"own"}`)

	w.agent.refused(api.CodeLimitExceeded, "image_import", `{"path":"small.tar","image":"more"}`)
	w.agent.refused(api.CodeLimitExceeded, "image_commit", `{"name":"box","image":"more"}`)
	w.agent.refused(api.CodeLimitExceeded, "vm_snapshot", `{"name":"box"}`)
	w.agent.do("image_delete", `{"image":"own","confirm":true}`)
	w.agent.do("image_commit", `{"name":"box","image":"more"}`)
}
