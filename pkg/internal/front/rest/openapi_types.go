package rest

import "github.com/google/jsonschema-go/jsonschema"

// These are the parts of OpenAPI 3.1 that the document uses.

type document struct {
	OpenAPI  string                `json:"openapi"`
	Info     documentInfo          `json:"info"`
	Tags     []tag                 `json:"tags"`
	Security []map[string][]string `json:"security"`
	// Paths has the endpoints by path, and then by method.
	Paths      map[string]map[string]endpoint `json:"paths"`
	Components components                     `json:"components"`
}

type documentInfo struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type tag struct {
	Name string `json:"name"`
}

type components struct {
	Schemas         map[string]*jsonschema.Schema `json:"schemas"`
	SecuritySchemes map[string]securityScheme     `json:"securitySchemes"`
}

type securityScheme struct {
	Type   string `json:"type"`
	Scheme string `json:"scheme"`
}

// endpoint is what OpenAPI calls an operation.
type endpoint struct {
	ID          string      `json:"operationId"`
	Tags        []string    `json:"tags"`
	Summary     string      `json:"summary"`
	Description string      `json:"description,omitempty"`
	Parameters  []parameter `json:"parameters,omitempty"`
	Body        *payload    `json:"requestBody,omitempty"`
	// Responses has the answers by status.
	Responses map[string]payload `json:"responses"`
}

type parameter struct {
	Name        string             `json:"name"`
	In          string             `json:"in"`
	Required    bool               `json:"required,omitempty"`
	Description string             `json:"description,omitempty"`
	Schema      *jsonschema.Schema `json:"schema"`
}

// payload is a request's body or a response. Only a body has Required.
type payload struct {
	Description string `json:"description"`
	Required    bool   `json:"required,omitempty"`
	// Content has the schemas by media type.
	Content map[string]media `json:"content"`
}

type media struct {
	Schema *jsonschema.Schema `json:"schema"`
}
