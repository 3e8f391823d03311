package client_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/tests/rig"
)

// The examples need an installed Mirage, so tests/client runs them.
func init() {
	testing.Init()
	if err := flag.Set("test.skip", "^Example"); err != nil {
		panic(err)
	}
}

func open(t *testing.T, options client.Options) *client.Client {
	t.Helper()
	c, err := client.Open(t.Context(), options)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, c.Close()) })
	return c
}

func codeOf(err error) api.Code {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return known.Code
	}
	return api.Code(fmt.Sprintf("no code in %v", err))
}

func hintOf(err error) string {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return known.Hint
	}
	return fmt.Sprintf("no hint in %v", err)
}

// answering returns the client of a server that has one answer for each operation.
func answering(t *testing.T, status int, answers map[string]string) *client.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		_ = controller.EnableFullDuplex()
		answer, found := answers[strings.TrimPrefix(r.URL.Path, "/v1/")]
		if !found {
			connection, _, _ := controller.Hijack()
			_ = connection.Close()
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(answer)))
		w.Header().Set("Connection", "close")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, answer)
		_ = controller.Flush()
	}))
	t.Cleanup(server.Close)
	return open(t, client.Options{URL: server.URL + "/"})
}

func TestOpenExplainsWhatIsWrong(t *testing.T) {
	old := filepath.Join(t.TempDir(), "old")
	rig.Must(t, os.WriteFile(old, []byte("#!/bin/sh\necho 'unknown command \"serve\"' >&2; exit 2\n"), 0o700))
	t.Setenv("PATH", t.TempDir())
	for _, test := range []struct {
		options client.Options
		code    api.Code
		message string
	}{
		{client.Options{}, api.CodeMissingDependency, `"mirage": executable file not found`},
		{client.Options{Program: old + "er"}, api.CodeMissingDependency, "no such file"},
		{client.Options{Program: old}, api.CodeUnsupported, "too old"},
		{client.Options{URL: "127.0.0.1:1"}, api.CodeInvalidArgument, "not an HTTP URL"},
		{client.Options{URL: "http://127.0.0.1:1", Profile: "sandbox"}, api.CodeInvalidArgument, "profile"},
	} {
		_, err := client.Open(t.Context(), test.options)
		rig.Equal(t, "code", codeOf(err), test.code)
		rig.Contains(t, err.Error(), test.message)
	}
}

func TestNoBrokenStreamPassesForSuccess(t *testing.T) {
	for answer, want := range map[string]api.Code{
		``:                        api.CodeUnavailable,
		`{} {"stdout":"aGk="}`:    api.CodeUnavailable,
		`{"result":{"exit_code":`: api.CodeUnavailable,
		`<html>`:                  api.CodeUnavailable,
		`{"result":null}`:         api.CodeInternal,
		`{"result":{}}`:           api.CodeInternal,
		`{"result":{"job":"job-1","running":true}}`:         api.CodeInternal,
		`{"result":{"exit_code":0,"failed_copies":["/a"]}}`: api.CodeStepFailed,
		`{} {"error":{"code":"agent_unreachable"}}`:         api.CodeAgentUnreachable,
	} {
		c := answering(t, http.StatusOK, map[string]string{"vm_run": answer})
		rig.Equal(t, answer, codeOf(c.Command(t.Context(), api.RunArgs{}, "true").Run()), want)
	}
}

func TestAServerThatHangsUpEndsACallWhoseInputIsOpen(t *testing.T) {
	c := answering(t, http.StatusOK, nil)
	_, err := c.TempVM(t.Context(), api.RunArgs{})
	rig.Equal(t, "code", codeOf(err), api.CodeUnavailable)
}

func TestNoJobPassesForSuccess(t *testing.T) {
	for job, want := range map[string]api.Code{
		`"state":"cancelled"`: api.CodeCancelled,
		`"state":"failed","error":"no_space: it is full. Free"`: api.CodeNoSpace,
		`"state":"failed"`:               api.CodeInternal,
		`"state":"finished"`:             api.CodeInternal,
		`"state":"finished","result":{}`: api.CodeInternal,
		`"state":`:                       api.CodeInternal,
	} {
		c := answering(t, http.StatusAccepted, map[string]string{
			"vm_exec": `{"job":"job-1","running":true}`,
			"job_get": `{"job":"job-1","tool":"vm_exec",` + job + `}`,
		})
		_, err := client.Call(t.Context(), c, api.VMExec, api.ExecArgs{})
		rig.Equal(t, job, codeOf(err), want)
	}
}

func TestAJobIsCancelledAlthoughItsIDCameLate(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled := make(chan string, 1)
	routes := http.NewServeMux()
	routes.HandleFunc("/v1/vm_exec", func(w http.ResponseWriter, _ *http.Request) {
		cancel()
		_, _ = io.WriteString(w, `{"job":"job-1","running":true}`)
	})
	routes.HandleFunc("/v1/job_cancel", func(_ http.ResponseWriter, r *http.Request) {
		args, _ := io.ReadAll(r.Body)
		cancelled <- string(args)
	})
	server := httptest.NewServer(routes)
	defer server.Close()

	args := api.ExecArgs{CommandArgs: api.CommandArgs{Background: true}}
	_, err := client.Call(ctx, open(t, client.Options{URL: server.URL}), api.VMExec, args)
	rig.Equal(t, "code", codeOf(err), api.CodeCancelled)
	close(cancelled)
	rig.Contains(t, <-cancelled, "job-1")
}

func TestAProxysRefusalGetsACode(t *testing.T) {
	for status, want := range map[int]api.Code{
		http.StatusBadRequest:      api.CodeInvalidArgument,
		http.StatusUnauthorized:    api.CodeDenied,
		http.StatusNotFound:        api.CodeUnsupported,
		http.StatusTooManyRequests: api.CodeLimitExceeded,
		http.StatusBadGateway:      api.CodeUnavailable,
	} {
		c := answering(t, status, map[string]string{"vm_list": "go away"})
		_, err := client.Call(t.Context(), c, api.VMList, api.ListArgs{})
		rig.Equal(t, "code", codeOf(err), want)
		rig.Contains(t, err.Error(), "go away")
	}
}

func TestTheEndOfAContextIsRecognisable(t *testing.T) {
	c := answering(t, http.StatusOK, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := client.Call(ctx, c, api.VMList, api.ListArgs{})
	rig.Equal(t, "code", codeOf(err), api.CodeTimeout)
	rig.Equal(t, "matches", errors.Is(err, context.DeadlineExceeded), true)
}

func TestAGuestCannotListAPathThatLeadsOut(t *testing.T) {
	for _, name := range []string{"..", ".", "", "../x", "/etc", "a/b"} {
		listing := fmt.Sprintf(`{"result":{"type":"folder","entries":[{"path":%q,"type":"file"}]}}`, name)
		c := answering(t, http.StatusOK, map[string]string{"file_list": listing})
		_, err := c.VM("box").FS(t.Context(), "/").ReadDir(".")
		rig.Equal(t, name, codeOf(err), api.CodeCorrupt)
	}
}

func TestAFileThatIsCutShortIsAnError(t *testing.T) {
	c := answering(t, http.StatusOK, map[string]string{"file_read": `{"stdout":"aGk="}`})
	_, err := c.VM("box").FS(t.Context(), "/").ReadFile("file")
	rig.Equal(t, "code", codeOf(err), api.CodeUnavailable)
}

func TestARenewedTokenIsUsed(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"stdout":%q,"exit_code":0}`, r.Header.Get("Authorization"))
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "token")
	c := open(t, client.Options{URL: server.URL, TokenFile: file, HTTPClient: server.Client()})
	_, err := client.Call(t.Context(), c, api.VMRun, api.RunArgs{})
	rig.Equal(t, "without the file", codeOf(err), api.CodeDenied)
	for _, token := range []string{"first", "second"} {
		rig.Must(t, os.WriteFile(file, []byte(token+"\n"), 0o600))
		result, err := client.Call(t.Context(), c, api.VMRun, api.RunArgs{})
		rig.Must(t, err)
		rig.Equal(t, "the header", result.Stdout, "Bearer "+token)
	}
}

func TestOnlyACallThatWasNotSentMayBeRepeated(t *testing.T) {
	secure, plain, closed := httptest.NewTLSServer(nil), httptest.NewServer(nil), httptest.NewServer(nil)
	defer secure.Close()
	defer plain.Close()
	closed.Close()
	lostJob := answering(t, http.StatusAccepted, map[string]string{"vm_run": `{"job":"job-1","running":true}`})
	for _, test := range []struct {
		client    *client.Client
		text      string
		retryable bool
	}{
		{open(t, client.Options{URL: secure.URL}), "SSL_CERT_FILE", true},
		{open(t, client.Options{URL: "https://" + plain.Listener.Addr().String()}), "with http://", true},
		{open(t, client.Options{URL: closed.URL}), "runs there", true},
		{answering(t, http.StatusOK, nil), "may have had its effect", false},
		{lostJob, "wait for job-1", false},
	} {
		_, err := client.Call(t.Context(), test.client, api.VMRun, api.RunArgs{})
		rig.Contains(t, err.Error()+hintOf(err), test.text)
		failure, _ := errors.AsType[*api.Error](err)
		rig.Equal(t, "retryable: "+test.text, failure.Retryable, test.retryable)
	}
}

func TestArgumentsWithoutEffectAreRefused(t *testing.T) {
	c := answering(t, http.StatusOK, nil)
	args := api.RunArgs{CommandArgs: api.CommandArgs{User: "nobody"}}
	_, err := c.TempVM(t.Context(), args)
	rig.Equal(t, "a temporary VM", codeOf(err), api.CodeInvalidArgument)
	rig.Equal(t, "a command", codeOf(c.Command(t.Context(), args, "id").Run()), api.CodeInvalidArgument)
}
