package policy_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/tests/rig"
)

func TestDefaultsThatDecideWhatRunsTakeTheRightToRunCommands(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box"}`)
	for _, keys := range []string{`deny = ['vm_exec']`, `allow = ['vm_create', 'vm_clone', 'vm_configure']`} {
		w.profile(keys)
		w.agent.do("vm_configure", `{"name":"box","labels":["a=b"],"unset_labels":["c"]}`)
		for _, set := range []string{`"env":["A=b"]`, `"user":"1"`, `"cwd":"/"`, `"services":["a=true"]`} {
			w.agent.refused(api.CodeDenied, "vm_configure", `{"name":"box",%s}`, set)
			w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new",%s}`, set)
			w.agent.refused(api.CodeDenied, "vm_clone", `{"source":"box","name":"new",%s}`, set)
		}
		for _, unset := range []string{`_env":["A"]`, `_user":true`, `_cwd":true`, `_services":["a"]`} {
			w.agent.refused(api.CodeDenied, "vm_configure", `{"name":"box","unset%s}`, unset)
		}
	}
}

func TestAPolicyCommandSeesServicesAndPortsAsTheCallsThatTheyAmountTo(t *testing.T) {
	w := newWorld(t)
	w.profile(w.command(t.TempDir(), `case $(cat) in
*'"op":"vm_exec"'*'"command":"curl'* | *'"op":"vm_exec"'*'"argv":["/bin/sh"]'*) echo '{"decision":"deny"}' ;;
*'"op":"vm_forward"'*'"guest_port":22,'*) echo '{"decision":"deny"}' ;;
*) echo '{"decision":"allow"}' ;;
esac`))
	w.agent.do("vm_create", `{"name":"box","services":["a=true"],"ports":["80"]}`)
	w.agent.refused(api.CodeDenied, "vm_configure", `{"name":"box","services":["a=true","b=curl x"]}`)
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","services":["main"]}`)
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","ports":["21-23"]}`)
	w.agent.refused(api.CodeDenied, "vm_forward", `{"name":"box","ports":["21-23"]}`)
	w.agent.refused(api.CodeDenied, "vm_run", `{"command":"true","ports":["22"]}`)
}

func TestPublishedPortsFollowTheRulesForForwards(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box"}`)
	refusedEverywhere := func(port string) {
		t.Helper()
		w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","ports":[%q]}`, port)
		w.agent.refused(api.CodeDenied, "vm_run", `{"command":"true","ports":[%q]}`, port)
		w.agent.refused(api.CodeDenied, "vm_run", `{"image":"box","command":"true","ports":[%q]}`, port)
	}
	w.profile(`allow = ['@sandbox']`)
	refusedEverywhere("80")
	w.profile(`expose = false`)
	refusedEverywhere("0.0.0.0::53/udp")
	w.profile(`expose = true`)
	asked := w.agent.asks("vm_create", `{"name":"new","ports":["0.0.0.0::53-55/udp"]}`)
	rig.Contains(t, asked.Error(), "port 53-55/udp of the VM new")
}

func TestACopyIntoANewVMIsJudgedAsACopy(t *testing.T) {
	w := newWorld(t)
	w.write("file", "text")
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","copy_in":["/etc/passwd:/in"]}`)
	w.profile(`deny = ['file_copy']`)
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","copy_in":["file:/in"]}`)
}

func TestValuesOfVariablesStayOutOfTheTrail(t *testing.T) {
	w := newWorld(t)
	w.agent.do("vm_create", `{"name":"box","env":["PLAIN=canary","DB_PASSWORD=canary2"]}`)
	w.agent.do("vm_clone", `{"source":"box","name":"copy","env":["OTHER=canary"]}`)
	w.agent.refused(api.CodeInvalidArgument, "vm_configure", `{"name":"box","unset_env":["PLAIN=canary"]}`)
	w.agent.refused(api.CodeInvalidArgument, "vm_configure", `{"name":"box","env":["NUL=canary\u0000"]}`)
	shown := w.agent.do("vm_info", `{"name":"box"}`)
	rig.Contains(t, shown, "PLAIN=canary", "DB_PASSWORD=")
	rig.Equal(t, "an agent sees the password", strings.Contains(shown, "canary2"), false)
	rig.Contains(t, w.person.do("vm_info", `{"name":"box"}`), "DB_PASSWORD=canary2")

	trail, err := os.ReadFile(filepath.Join(w.host.Home.AuditDir(), "audit.jsonl"))
	rig.Must(t, err)
	rig.Contains(t, string(trail), "PLAIN=", "OTHER=")
	report := w.person.do("host_info", `{"report":true}`)
	rig.Equal(t, "the trail or a report has a value", strings.Contains(string(trail)+report, "canary"), false)
}

func TestTheServicesOfAnImageOrAFileTakeTheRightToRunCommands(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box","services":["main"]}`)
	// The fake driver cannot clean a disk, as vm_export does first.
	var exported bytes.Buffer
	box := w.vm("box")
	_, err := oci.ToArchive(&exported, "box", t.TempDir()).Machine(t.Context(), box.Dir, box.OfDisks(), nil)
	rig.Must(t, err)
	w.write("box.mirage", exported.String())
	w.profile(`deny = ['vm_exec']`)
	w.agent.do("image_commit", `{"name":"box","image":"changed","cmd":"curl x"}`)
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","image":"changed"}`)
	w.agent.refused(api.CodeDenied, "vm_clone", `{"name":"new","source":"changed"}`)
	w.agent.refused(api.CodeDenied, "vm_import", `{"name":"new","path":"box.mirage"}`)
	w.agent.do("vm_clone", `{"name":"copy","source":"box"}`)

	w.profile(w.command(t.TempDir(), `case $(cat) in
*'"op":"vm_exec"'*'"argv":["/bin/sh","-c","curl x"]'*) echo '{"decision":"deny"}' ;;
*) echo '{"decision":"allow"}' ;;
esac`))
	w.agent.refused(api.CodeDenied, "vm_create", `{"name":"new","image":"changed"}`)
}

func TestAnAgentIsNotShownTheCredentialsInAnImagesCommand(t *testing.T) {
	w := newWorld(t)
	w.person.do("vm_create", `{"name":"box"}`)
	w.person.do("image_commit", `{"name":"box","image":"app","entrypoint":%q,"cmd":%q}`,
		`["app","--password"]`, `["canary","-v"]`)
	shown := w.agent.do("image_inspect", `{"image":"app"}`)
	rig.Contains(t, shown, `"entrypoint":["app","--password"]`, `"cmd":["[redacted]","-v"]`)
	rig.Contains(t, w.person.do("image_inspect", `{"image":"app"}`), "canary")
}

func TestPasswordsOfServicesAndWaitsStayOutOfTheTrail(t *testing.T) {
	w := newWorld(t)
	services := `["db=mysql -pcanary","web=curl -u a:canary x","token=./refresh now","main"]`
	w.agent.do("vm_create", `{"name":"box","services":%s}`, services)
	w.agent.refused(api.CodeWrongState, "vm_info", `{"name":"box","http":"me:canary@localhost/health"}`)

	trail, err := os.ReadFile(filepath.Join(w.host.Home.AuditDir(), "audit.jsonl"))
	rig.Must(t, err)
	rig.Contains(t, string(trail), `"db=mysql -p[redacted]"`, `"token=./refresh now","main"`, "@localhost/health")
	rig.Equal(t, "the trail has a password", strings.Contains(string(trail), "canary"), false)
}
