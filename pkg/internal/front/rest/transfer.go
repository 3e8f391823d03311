package rest

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// transfer is a route at /v1/vms/{name}/KIND whose body or answer is plain bytes. It calls a
// tool with those as its input or output.
type transfer struct {
	method, kind string
	// id, summary and mediaType are for the OpenAPI document.
	id, summary, mediaType string

	tool api.Named
	// pathArgument is the argument that the parameter path stands for.
	pathArgument string
	// optional are the other arguments that the query may have, and fixed those that the route gives.
	optional []string
	fixed    map[string]string
}

const (
	bytesType = "application/octet-stream"
	tarType   = "application/x-tar"
)

func transfers() []transfer {
	copyTar := func(direction api.Direction) map[string]string {
		return map[string]string{"direction": string(direction), "stream": string(api.TarStream), "host_path": "-"}
	}
	return []transfer{
		{
			method: http.MethodGet, kind: "files",
			id: "file_download", summary: "Download a file from a VM", mediaType: bytesType,
			tool: api.FileRead, pathArgument: "path",
			optional: []string{"offset", "snapshot", "user", "host"},
		},
		{
			method: http.MethodPut, kind: "files",
			id: "file_upload", summary: "Upload a file to a VM", mediaType: bytesType,
			tool: api.FileWrite, pathArgument: "path",
			optional: []string{"mode", "append", "user", "host"},
			fixed:    map[string]string{"encoding": "base64"}, // which keeps the bytes from being taken for text
		},
		{
			method: http.MethodGet, kind: "tar",
			id: "tar_download", summary: "Download a folder from a VM as a tar", mediaType: tarType,
			tool: api.FileCopy, pathArgument: "guest_path",
			optional: []string{"exclude", "gitignore", "snapshot", "host"},
			fixed:    copyTar(api.CopyOut),
		},
		{
			method: http.MethodPut, kind: "tar",
			id: "tar_upload", summary: "Unpack a tar into a folder of a VM", mediaType: tarType,
			tool: api.FileCopy, pathArgument: "guest_path",
			optional: []string{"host"},
			fixed:    copyTar(api.CopyIn),
		},
	}
}

// parameters returns the schema of the query.
func (t transfer) parameters(tool op.Description) *jsonschema.Schema {
	arguments := tool.InputSchema().Properties
	schema := &jsonschema.Schema{
		Properties:    map[string]*jsonschema.Schema{"path": arguments[t.pathArgument]},
		PropertyOrder: []string{"path"},
		Required:      []string{"path"},
	}
	for _, name := range t.optional {
		// Only a fleet has the argument host.
		if arguments[name] != nil {
			schema.Properties[name] = arguments[name]
			schema.PropertyOrder = append(schema.PropertyOrder, name)
		}
	}
	return schema
}

// request returns the call that a request to this route stands for.
func (t transfer) request(e *exchange, tool op.Description, vmName string) (op.Request, error) {
	members, err := parseQuery(e.r.URL.RawQuery, t.parameters(tool))
	if err != nil {
		return op.Request{}, err
	}
	path := members["path"]
	if path == nil {
		return op.Request{}, errdefs.New(api.CodeInvalidArgument, "the parameter path is required").
			WithHint("Add ?path= and a path in the VM.")
	}
	// To ignore these would write a part of a file, or its compressed bytes, as the whole.
	for _, header := range []string{"Content-Range", "Content-Encoding"} {
		if e.r.Header.Get(header) != "" {
			return op.Request{}, errdefs.New(api.CodeInvalidArgument, "%s is not supported", header).
				WithHint("Send the whole content as it is.")
		}
	}
	if strings.HasPrefix(strings.ToLower(e.r.Header.Get("Content-Type")), "multipart/form-data") {
		return op.Request{}, errdefs.New(api.CodeInvalidArgument, "the body is a form, and not the content itself").
			WithHint("Send the bytes as the whole body, as `curl -T FILE` does.")
	}
	delete(members, "path")
	members[t.pathArgument] = path
	members["name"] = op.Encode(vmName)
	for name, value := range t.fixed {
		members[name] = op.Encode(value)
	}
	return op.Request{Op: t.tool.Name(), Args: op.Encode(members), Client: e.client}, nil
}

func (s *Server) serveTransfer(e *exchange, vmName, kind string) {
	byMethod := map[string]transfer{}
	for _, route := range transfers() {
		if route.kind == kind {
			byMethod[route.method] = route
		}
	}
	if len(byMethod) == 0 {
		e.fail(errdefs.New(api.CodeNotFound, "nothing is served at this path").
			WithHint("A VM has /v1/vms/NAME/files?path=PATH and /v1/vms/NAME/tar?path=PATH."))
		return
	}
	if !e.allowOnly(slices.Sorted(maps.Keys(byMethod))...) || !s.admit(e, http.NoBody) {
		return
	}
	route := byMethod[e.r.Method]
	tool, err := s.find(e.client, route.tool.Name())
	if err != nil {
		e.fail(err)
		return
	}
	req, err := route.request(e, tool, vmName)
	if err != nil {
		e.fail(err)
		return
	}
	if route.method == http.MethodPut {
		req.Streams = &op.Streams{Stdin: e.body}
		e.answer(s.Caller.Call(e.r.Context(), req))
		return
	}
	output := &download{exchange: e, mediaType: route.mediaType}
	req.Streams = &op.Streams{Stdout: output, Stderr: io.Discard}
	_, err = s.Caller.Call(e.r.Context(), req)
	output.finish(err)
}

// download sends its status with the first byte, so that an earlier error still gets its own.
type download struct {
	exchange  *exchange
	mediaType string

	mu              sync.Mutex
	begun, finished bool
}

func (d *download) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.finished {
		return 0, io.ErrClosedPipe
	}
	if len(p) == 0 {
		return 0, nil
	}
	d.begin()
	return d.exchange.w.Write(p)
}

func (d *download) begin() {
	if !d.begun {
		d.begun = true
		d.exchange.w.Header().Set("Content-Disposition", "attachment")
		d.exchange.begin(http.StatusOK, d.mediaType)
	}
}

func (d *download) finish(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.finished = true
	switch {
	case err == nil:
		d.begin() // for an empty file
	case d.begun:
		// Only a cut connection can still tell the client that it has a part and not the whole.
		panic(http.ErrAbortHandler)
	default:
		d.exchange.fail(err)
	}
}
