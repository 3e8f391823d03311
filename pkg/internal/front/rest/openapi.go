package rest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const introduction = "Mirage runs commands in real, throw-away virtual machines. " +
	"Each tool is a route that takes its arguments as JSON. A command's exit code is an ordinary result. " +
	"A call that takes more than 50 s answers 202, and goes on as a job."

const streamDescription = "Any tool can be called with `Accept: " + api.StreamType + "`. The answer " +
	"then has a StreamOutput on each line, and the call does not become a job by being slow. " +
	"With that type as Content-Type, the request has the arguments on its first line and a " +
	"StreamInput on each later one. Closing the connection cancels the call."

// describe returns the OpenAPI document of the routes that clients with a token have.
func (s *Server) describe() json.RawMessage {
	d := &document{
		OpenAPI:  "3.1.0",
		Info:     documentInfo{Title: "Mirage", Version: s.Version, Description: introduction},
		Security: []map[string][]string{{"bearer": {}}},
		Paths:    map[string]map[string]endpoint{},
		Components: components{
			Schemas:         sharedSchemas(),
			SecuritySchemes: map[string]securityScheme{"bearer": {Type: "http", Scheme: "bearer"}},
		},
	}
	names := &jsonschema.Schema{Type: "string"}
	for _, tool := range s.Operations {
		if !s.hasTool(tool.Facts()) {
			continue
		}
		names.Enum = append(names.Enum, tool.Facts().Name)
		d.addTool(tool)
		for _, route := range transfers() {
			if route.tool.Name() == tool.Facts().Name {
				d.addTransfer(route, tool)
			}
		}
	}
	d.addStream(names)
	encoded, err := json.Marshal(d)
	if err != nil {
		panic(err) // Schemas come from struct tags, so a test meets this first.
	}
	return encoded
}

// add gives an endpoint its place, and the answer that all have for an error.
func (d *document) add(method, path string, added endpoint) {
	added.Responses["default"] = newPayload("The call has failed.", jsonType, reference("Error"))
	if d.Paths[path] == nil {
		d.Paths[path] = map[string]endpoint{}
	}
	d.Paths[path][strings.ToLower(method)] = added
	if group := (tag{Name: added.Tags[0]}); !slices.Contains(d.Tags, group) {
		d.Tags = append(d.Tags, group)
	}
}

func (d *document) addTool(tool op.Description) {
	facts := tool.Facts()
	name := typeName(facts.Name)
	d.Components.Schemas[name+"Args"] = argumentsSchema(tool)
	d.Components.Schemas[name+"Result"] = resultSchema(tool)
	body := newPayload("The arguments.", jsonType, reference(name+"Args"))
	body.Required = len(tool.InputSchema().Required) > 0
	d.add(http.MethodPost, prefix+facts.Name, endpoint{
		ID:          facts.Name,
		Tags:        []string{string(facts.Toolset)},
		Summary:     facts.Title,
		Description: facts.Description,
		Body:        &body,
		Responses: map[string]payload{
			"200": newPayload("The result.", jsonType, reference(name+"Result")),
			"202": newPayload("The call goes on as a job. Follow it with job_get.", jsonType, reference("Pending")),
		},
	})
}

func (d *document) addTransfer(route transfer, tool op.Description) {
	added := endpoint{
		ID:          route.id,
		Tags:        []string{string(tool.Facts().Toolset)},
		Summary:     route.summary,
		Description: "This calls " + tool.Facts().Name + ", and has its permissions.",
		Parameters: slices.Insert(queryParameters(route.parameters(tool)), 0,
			parameter{Name: "name", In: "path", Required: true, Schema: tool.InputSchema().Properties["name"]}),
	}
	content := newPayload("The bytes.", route.mediaType, &jsonschema.Schema{ContentMediaType: route.mediaType})
	if route.method == http.MethodPut {
		content.Required = true
		added.Body = &content
		result := reference(typeName(tool.Facts().Name) + "Result")
		added.Responses = map[string]payload{"200": newPayload("The result.", jsonType, result)}
	} else {
		content.Description += " If the download fails half way, the connection is cut."
		added.Responses = map[string]payload{"200": content}
	}
	d.add(route.method, prefix+"vms/{name}/"+route.kind, added)
}

// addStream describes the streamed call once for all tools. If each tool had both media types,
// a generator would join their schemas, and a result's fields would all become optional.
func (d *document) addStream(toolNames *jsonschema.Schema) {
	body := newPayload("The arguments, and perhaps input.", jsonType, anyObject())
	body.Content[api.StreamType] = media{Schema: reference("StreamInput")}
	d.add(http.MethodPost, prefix+"{tool}", endpoint{
		ID:          "stream",
		Tags:        []string{"streams"},
		Summary:     "Call a tool with streams",
		Description: streamDescription,
		Parameters: slices.Insert(queryParameters(terminalParameters()), 0,
			parameter{Name: "tool", In: "path", Required: true, Schema: toolNames}),
		Body: &body,
		Responses: map[string]payload{
			"200": newPayload("Lines. The last has result or error.", api.StreamType, reference("StreamOutput")),
			"202": newPayload("One line, whose result is a Pending.", api.StreamType, reference("StreamOutput")),
		},
	})
}

func queryParameters(query *jsonschema.Schema) (parameters []parameter) {
	for _, name := range query.PropertyOrder {
		parameters = append(parameters, parameter{
			Name:        name,
			In:          "query",
			Required:    slices.Contains(query.Required, name),
			Description: query.Properties[name].Description,
			Schema:      query.Properties[name],
		})
	}
	return parameters
}

func newPayload(description, mediaType string, schema *jsonschema.Schema) payload {
	return payload{Description: description, Content: map[string]media{mediaType: {Schema: schema}}}
}

// typeName turns vm_run into VmRun.
func typeName(tool string) (name string) {
	for word := range strings.SplitSeq(tool, "_") {
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	return name
}
