package rest

import (
	"mime"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// loadDocument fetches the document without a token, and validates it.
func (s served) loadDocument() *openapi3.T {
	s.Helper()
	got := s.as("").expect(s.as("").request(http.MethodGet, documentPath, nil), http.StatusOK)
	loaded, err := openapi3.NewLoader().LoadFromData([]byte(got.body))
	rig.Must(s, err)
	rig.Must(s, loaded.Validate(s.Context()))
	return loaded
}

// checkAnswer holds an answer to the schema that the document has for its status and type.
func (s served) checkAnswer(loaded *openapi3.T, path, method string, got answer) {
	s.Helper()
	responses := loaded.Paths.Value(path).GetOperation(method).Responses
	response := responses.Status(got.status)
	if got.status >= http.StatusBadRequest {
		response = responses.Default()
	}
	mediaType, _, _ := mime.ParseMediaType(got.header.Get("Content-Type"))
	for line := range strings.Lines(got.body) {
		value := rig.Decode[map[string]any](s, []byte(line))
		if err := response.Value.Content[mediaType].Schema.Value.VisitJSON(value); err != nil {
			s.Errorf("%s answered %s: %v", path, line, err)
		}
	}
}

func TestTheDocumentHasEveryToolAndNothingElse(t *testing.T) {
	s := serve(t, nil, "")
	loaded := s.loadDocument()
	for _, operation := range s.Operations {
		facts := operation.Facts()
		item := loaded.Paths.Value(prefix + facts.Name)
		rig.Equal(t, facts.Name+" is listed", item != nil, facts.IsTool())
		if item == nil {
			continue
		}
		rig.Equal(t, "the id", item.Post.OperationID, facts.Name)
		rig.Equal(t, "the tag", op.Toolset(item.Post.Tags[0]), facts.Toolset)
		arguments := item.Post.RequestBody.Value.Content[jsonType].Schema.Value.Properties
		rig.Equal(t, "the arguments of "+facts.Name, len(arguments), len(operation.InputSchema().Properties))
	}
	rig.Equal(t, "the home is named", strings.Contains(string(s.document()), s.Home.Dir), false)
	// The tools' own schemas are shared with the engine, which fills in their defaults.
	exec, err := s.Operations.Find("vm_exec")
	rig.Must(t, err)
	rig.Equal(t, "the default", string(exec.InputSchema().Properties["timeout_s"].Default), "3600")
}

func TestAnswersFitTheDocument(t *testing.T) {
	s := serve(t, nil, "")
	loaded := s.loadDocument()
	call := func(tool, arguments string, status int) []byte {
		t.Helper()
		got := s.call(tool, arguments, status)
		s.checkAnswer(loaded, prefix+tool, http.MethodPost, got)
		return []byte(got.body)
	}
	const dev = `{"name":"dev"}`
	for _, step := range [][2]string{
		{"vm_create", `{"name":"dev","start":true}`},
		{"vm_exec", `{"name":"dev","command":"printf '\\377'; echo a > /a"}`},
		{"vm_run", `{"command":"true","cold":true}`},
		{"file_write", `{"name":"dev","path":"/b","content":"b"}`},
		{"file_read", `{"name":"dev","paths":["/a","/missing"]}`},
		{"file_list", `{"name":"dev","path":"/"}`},
		{"vm_snapshot", dev}, {"snapshot_list", dev}, {"vm_info", dev}, {"vm_logs", dev},
		{"vm_pause", dev}, {"vm_resume", dev},
		{"vm_list", ""}, {"image_list", ""}, {"volume_list", ""}, {"host_usage", ""}, {"config_get", ""},
	} {
		call(step[0], step[1], http.StatusOK)
	}
	pending := call("vm_exec", `{"name":"dev","command":"cat","background":true}`, http.StatusAccepted)
	job := `{"job":"` + rig.Decode[api.Pending](t, pending).Job + `"}`
	call("job_get", job, http.StatusOK)
	call("job_cancel", job, http.StatusOK)
	call("job_list", "", http.StatusOK)
	call("vm_create", dev, http.StatusConflict)

	lines := s.expect(s.post("vm_run", `{"command":"echo a","cold":true}`, "Accept", api.StreamType), http.StatusOK)
	s.checkAnswer(loaded, "/v1/{tool}", http.MethodPost, lines)
	written := s.expect(s.request(http.MethodPut, "/v1/vms/dev/files?path=/c", nil), http.StatusOK)
	s.checkAnswer(loaded, "/v1/vms/{name}/files", http.MethodPut, written)
	call("vm_stop", dev, http.StatusOK)
	call("vm_delete", `{"name":"dev","confirm":true}`, http.StatusOK)

	finished := loaded.Components.Schemas["VmExecResult"].Value
	rig.Equal(t, "a job passes for a result", finished.VisitJSON(rig.Decode[map[string]any](t, pending)) == nil, false)
}
