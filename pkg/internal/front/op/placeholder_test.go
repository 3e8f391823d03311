package op

import (
	"encoding/json"
	"strings"
	"testing"
)

type size struct {
	Left  int `json:"left" min:"0"`
	Width int `json:"width" min:"1"`
}

type optionalArgs struct {
	Name     string  `json:"name" pattern:"name"`
	Snapshot string  `json:"snapshot,omitempty" pattern:"name"`
	Trash    string  `json:"trash,omitempty" pattern:"name"`
	Encoding string  `json:"encoding,omitempty" enum:"text,base64" default:"text"`
	CPUs     int     `json:"cpus,omitempty" min:"1"`
	Limit    int     `json:"limit,omitempty" min:"1" default:"50"`
	Timeout  *int    `json:"timeout,omitempty" min:"0" default:"60"`
	Content  *string `json:"content,omitempty"`
	Region   *size   `json:"region,omitempty"`
	Steps    []step  `json:"steps,omitempty"`
}

func TestWhatClientsAddToArguments(t *testing.T) {
	const defaults = `{"name":"a","encoding":"text","limit":50,"timeout":60}`
	operation := Describe[optionalArgs, struct{}](Facts{NeverEmpty: []string{"trash"}})
	for args, want := range map[string]string{
		`"wait_for_previous":true`:             defaults,
		`"snapshot":"","encoding":""`:          defaults,
		`"cpus":0,"limit":0.0`:                 defaults,
		`"region":{"left":0,"width":0}`:        defaults,
		`"region":{}`:                          defaults,
		`"trash":null`:                         defaults,
		`"steps":[{"kind":"click","count":0}]`: `"count":1`,

		// What the schema accepts keeps its meaning.
		`"timeout":0`:  `"timeout":0`,
		`"content":""`: `"content":""`,

		`"cpus":-1`:                        "cpus must be at least 1",
		`"content":0`:                      "content must be a string",
		`"region":{"left":5,"width":0}`:    "region.width must be at least 1",
		`"region":{"wait_for_previous":0}`: "unknown argument",
		`"steps":[{"kind":""}]`:            "steps[0].kind must be one of",
		`"trash":""`:                       "trash is empty",
	} {
		in, err := Decode[optionalArgs](operation, json.RawMessage(`{"name":"a",`+args+`}`))
		result, _ := NewResult(in)
		got := string(result.Value)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}
