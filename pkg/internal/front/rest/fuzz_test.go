package rest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"testing"
	"testing/iotest"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func checkRefusal(t *testing.T, err error) {
	t.Helper()
	if err != nil && !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Fatalf("a refusal of another class: %v", err)
	}
}

func FuzzRequestBody(f *testing.F) {
	f.Add([]byte("{\"name\":\"dev\"}\n{\"stdin\":\"YQ==\"}\n{\"eof\":true}"))
	f.Add([]byte("\ufeff{}\r\n{\"size\":{\"rows\":0}}\n{}{}\n\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		source := bufio.NewReaderSize(iotest.HalfReader(bytes.NewReader(body)), 16)
		first, _ := io.ReadAll(&lineReader{source: source})
		rest, _ := io.ReadAll(source)
		_, wantRest, _ := bytes.Cut(body, []byte("\n"))
		if !bytes.Equal(rest, wantRest) || !bytes.Equal(first, body[:len(body)-len(rest)]) {
			t.Fatalf("split into %q and %q", first, rest)
		}
		args, err := parseArguments(first)
		checkRefusal(t, err)
		if err == nil && json.Unmarshal(args, new(op.Members)) != nil {
			t.Fatalf("took %q for an object", args)
		}
		for line := range bytes.Lines(rest) {
			_, _, err := parseInput(line)
			checkRefusal(t, err)
		}
	})
}

func FuzzQuery(f *testing.F) {
	f.Add("host_path=%2Fa&gitignore&exclude=a&exclude=b")
	f.Add("rows=1&columns=99999999999999999999;%")
	parameters := op.Schema[api.FileCopyArgs]()
	f.Fuzz(func(t *testing.T, query string) {
		_, err := terminalSize(query)
		checkRefusal(t, err)
		members, err := parseQuery(query, parameters)
		checkRefusal(t, err)
		if err := json.Unmarshal(op.Encode(members), new(api.FileCopyArgs)); err != nil {
			t.Fatalf("a parameter has the wrong type: %v", err)
		}
	})
}
