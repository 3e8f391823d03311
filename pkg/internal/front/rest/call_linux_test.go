package rest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestWrongRequestsGetFittingAnswers(t *testing.T) {
	s := serve(t, func(options *Options) {
		options.Toolsets = []op.Toolset{op.VM, op.Jobs}
		options.Load.MessageSize = 1000
	}, "", "readonly")

	s.call("vm_list", "", http.StatusOK, `"vms":[]`)
	s.call("vm_list", "\ufeff {}\r\n", http.StatusOK)
	s.expect(s.post("vm_list", "{}", "Content-Type", "application/x-www-form-urlencoded"), http.StatusOK)
	s.call("vm_list", "[]", http.StatusBadRequest, "not a JSON object")
	s.call("vm_list", "null", http.StatusBadRequest, "not a JSON object")
	s.call("vm_list", "name=dev", http.StatusBadRequest, "not JSON")
	s.call("vm_list", "{}{}", http.StatusBadRequest, "not JSON")
	s.call("vm_list", "\xff\xfe{\x00}\x00", http.StatusBadRequest, "UTF-16")
	s.call("vm_list", strings.Repeat(" ", 1001), http.StatusRequestEntityTooLarge, "limit_exceeded")
	s.call("vm_info", `{"vm":"dev"}`, http.StatusBadRequest, "unknown argument")
	s.call("vm_info?name=dev", "", http.StatusBadRequest, "in the body")
	s.call("vm_info", `{"name":"dev"}`, http.StatusNotFound, "vm_list")

	wrongMethod := s.expect(s.request(http.MethodGet, "/v1/vm_list", nil), http.StatusMethodNotAllowed)
	rig.Equal(t, "Allow", wrongMethod.header.Get("Allow"), "POST")
	s.call("vm_exce", "", http.StatusNotFound, "vm_exec")
	s.call("file_list", "", http.StatusNotFound, "add files to")
	s.expect(s.request(http.MethodGet, "/v1/vms/dev/files?path=a", nil), http.StatusNotFound, "add files to")
	for _, operation := range s.Operations {
		if facts := operation.Facts(); !facts.IsTool() {
			s.call(facts.Name, "", http.StatusNotFound, "there is no tool")
		}
	}
	s.as("wrong").call("vm_list", "", http.StatusUnauthorized)
	s.as("readonly").call("vm_run", `{"command":"true"}`, http.StatusForbidden, `"denied"`)
	s.awaitIdle()
}

func TestARefusalDoesNotWaitForOpenInput(t *testing.T) {
	s := serve(t, nil, "")
	rig.Equal(t, "a wrong token", s.as("wrong").openStream("vm_run", "{}").status, http.StatusUnauthorized)
	rig.Equal(t, "a wrong tool", s.openStream("vm_walk", "{}").status, http.StatusNotFound)
	rig.Equal(t, "a wrong VM", s.openStream("vm_exec", `{"name":"dev"}`).status, http.StatusNotFound)
	body, input := io.Pipe()
	defer input.Close()
	s.expect(s.request(http.MethodPost, "/v1/vm_run", body, "Origin", "https://other.test"), http.StatusForbidden)
}

func TestAPersonHasAllButTheInternalOperations(t *testing.T) {
	s := serve(t, nil, "")
	own := httptest.NewServer(s.Handler(op.Client{Name: "cli"}))
	defer own.Close()
	s.url = own.URL
	s.call("secret_list", "", http.StatusOK)
	s.call("vm_tunnel", "", http.StatusNotFound)
	s.call("vm_info", `{"name":"dev"}`, http.StatusNotFound, "mirage ls")
}

func TestEveryCodeButAFaultHasAStatusOfItsOwn(t *testing.T) {
	for _, class := range api.ErrorClasses() {
		isFault := class.Code == api.CodeInternal || class.Code == api.CodeCorrupt
		status := statusOfError(&api.Error{Code: class.Code})
		rig.Equal(t, string(class.Code)+" is a fault", status == http.StatusInternalServerError, isFault)
	}
}

func TestStreams(t *testing.T) {
	s := serve(t, nil, "")
	s.startVM()
	streamed := func(s served, tool, arguments string, status int) api.StreamOutput {
		s.Helper()
		return joinLines(s.T, s.expect(s.post(tool, arguments, "Accept", api.StreamType), status).body)
	}
	t.Run("output is exact and whole", func(t *testing.T) {
		const command = `{"name":"dev","command":"head -c 300000 /dev/zero; echo oh >&2; exit 3"}`
		all := streamed(s.in(t), "vm_exec", command, http.StatusOK)
		rig.Equal(t, "stdout is whole", string(all.Stdout) == strings.Repeat("\x00", 300000), true)
		rig.Equal(t, "stderr", string(all.Stderr), "oh\n")
		rig.Contains(t, string(all.Result), `"exit_code":3`)
	})
	t.Run("input and output take turns", func(t *testing.T) {
		cat := s.in(t).openStream("vm_exec", `{"name":"dev","command":"cat"}`)
		for _, word := range []string{"one", "two"} {
			cat.send(api.StreamInput{Stdin: []byte(word)})
			cat.awaitStdout(word)
		}
		cat.send(api.StreamInput{EOF: true})
		rig.Contains(t, cat.lastLine(), `"exit_code":0`)
	})
	t.Run("a terminal has sizes and signals", func(t *testing.T) {
		const command = `{"name":"dev","tty":true,"command":"while :; do stty size; sleep 0.05; done"}`
		terminal := s.in(t).openStream("vm_exec?rows=30&columns=100", command)
		terminal.awaitStdout("30 100")
		terminal.send(api.StreamInput{Size: &api.TerminalSize{Rows: 40, Columns: 120}})
		terminal.awaitStdout("40 120")
		terminal.send(api.StreamInput{Signal: "SIGKILL"})
		rig.Contains(t, terminal.lastLine(), `"exit_code":137`)
	})
	t.Run("a bad line ends the call", func(t *testing.T) {
		for line, problem := range map[string]string{`{"text":"a"}`: "unknown field", `{"signal":"NO"}`: "no signal"} {
			cat := s.in(t).openStream("vm_exec", `{"name":"dev","command":"cat"}`)
			_, err := fmt.Fprintln(cat.input, line)
			rig.Must(t, err)
			rig.Contains(t, cat.lastLine(), `{"error":{"code":"invalid_argument"`, problem)
		}
	})
	t.Run("a forgotten command is no success", func(t *testing.T) {
		s := s.in(t)
		s.expect(s.post("vm_exec", `{"name":"dev"}`, "Accept", api.StreamType), http.StatusBadRequest, "no command")
	})
	t.Run("a job keeps its output, and can be followed", func(t *testing.T) {
		s := s.in(t)
		for _, tool := range [][2]string{{"vm_exec", `"name":"dev"`}, {"vm_run", `"cold":true`}} {
			arguments := `{` + tool[1] + `,"background":true,"command":"echo early; read line; echo $line"}`
			refused := s.openStream(tool[0], arguments)
			rig.Contains(t, refused.lastLine(), "job_input")

			began := s.expect(s.post(tool[0], arguments, "Accept", api.StreamType), anyStatus)
			id := rig.Decode[api.Pending](t, joinLines(t, began.body).Result).Job
			job := fmt.Sprintf(`{"job":%q}`, id)
			s.call("job_get", job, http.StatusOK, `"running":true`)
			follower := s.openStream("job_get", job)
			follower.awaitStdout("early")
			s.call("job_input", fmt.Sprintf(`{"job":%q,"stdin":"late\n"}`, id), http.StatusOK)
			follower.awaitStdout("late")
			rig.Contains(t, follower.lastLine(), `"exit_code":0`)
		}
	})
}

func TestAProfileGainsNothingByStreams(t *testing.T) {
	s := serve(t, nil, `
[profiles.asked]
extends = "full"
ask = ["vm_exec", "file_write"]
[profiles.unfed]
extends = "full"
deny = ["job_input"]
`, "asked", "unfed")
	s.startVM()
	const shell = `{"name":"dev","command":"sh"}`
	withInput := func(s served, tool, arguments string) *http.Request {
		return s.post(tool, arguments+"\n", "Content-Type", api.StreamType)
	}

	asked := s.as("asked")
	refusal := asked.call("vm_exec", shell, http.StatusForbidden, "approval_required")
	approval := api.ApproveArgs{ID: rig.Decode[api.Error](t, []byte(refusal.body)).Approval, Granted: true}
	_, err := op.Await(t.Context(), op.As(s.Caller, op.Client{Name: "cli"}), api.ApprovalAnswer, approval)
	rig.Must(t, err)
	asked.expect(withInput(asked, "vm_exec", shell), http.StatusForbidden, "approval_required")
	asked.call("vm_exec", shell, http.StatusOK)
	asked.expect(asked.request(http.MethodPut, "/v1/vms/dev/files?path=a", strings.NewReader("a")),
		http.StatusForbidden, "approval_required")

	unfed := s.as("unfed")
	unfed.expect(withInput(unfed, "vm_exec", shell), http.StatusForbidden, "job_input")
	unfed.expect(withInput(unfed, "vm_run", `{"command":"sh"}`), http.StatusForbidden, "job_input")
	unfed.expect(unfed.post("vm_exec", shell, "Accept", api.StreamType), http.StatusOK)

	s.expect(withInput(s, "image_import", `{"path":"-","stream":true,"image":"mine"}`),
		http.StatusBadRequest, "only the command line")
}

func TestAStreamEndsWithItsToken(t *testing.T) {
	s := serve(t, func(options *Options) { options.Heartbeat = 20 * time.Millisecond }, "")
	shell := s.openStream("vm_run", `{"cold":true,"command":"echo ready; sh"}`)
	shell.awaitStdout("ready")
	rig.Must(t, os.Remove(s.Home.SettingsFile()))
	rig.Contains(t, shell.lastLine(), `{"error":{"code":"denied"`, "revoked")
	s.awaitIdle()
}

func TestAPictureIsAMember(t *testing.T) {
	s := serve(t, func(options *Options) {
		options.Caller = op.CallerFunc(func(context.Context, op.Request) (op.Result, error) {
			var result api.FileReadResult
			result.Picture = &api.Picture{MIME: "image/png", Data: []byte("abc")}
			return op.NewResult(result)
		})
	}, "")
	r := s.post("file_read", `{"name":"dev"}`)
	got := s.expect(r, http.StatusOK, `"picture":{"mime":"image/png","data":"YWJj"}`)
	s.checkAnswer(s.loadDocument(), "/v1/file_read", r.Method, got)
}
