package agentclient_test

import (
	"io"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func TestAWatchReportsNothingOutOfBounds(t *testing.T) {
	huge := &wire.FileDetails{Metadata: []wire.Metadatum{{Value: strings.Repeat("x", wire.MaxCost)}}}
	for name, changes := range map[string][]wire.Change{
		"an unknown kind": {{Kind: wire.AttributesChanged + 1}},
		"a long path":     {{Path: strings.Repeat("x", wire.MaxCost+1)}},
		"huge metadata":   {{File: &wire.FileInfo{Details: huge}}},
		"too many":        make([]wire.Change, wire.MaxChanges+1),
	} {
		guest := lyingGuest(func(conn *wire.Conn, _ io.Writer) { _ = conn.Send(&wire.Changes{Changes: changes}) })
		err := guest.Watch(t.Context(), wire.Watch{}, nil, func(wire.Changes) error { return io.ErrShortWrite })
		if !errdefs.Is(err, api.CodeCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnOlderAgentGetsNoCallThatNamesAUser(t *testing.T) {
	calls := make(chan struct{}, 10)
	guest := lyingGuest(func(conn *wire.Conn, _ io.Writer) {
		calls <- struct{}{}
		_ = conn.Fail(errdefs.New(api.CodeUnsupported, "no such call"))
	})
	_, deleteErr := guest.DeleteFile(t.Context(), wire.DeleteFile{Path: "~", User: "ann"})
	_, writeErr := guest.WriteFile(t.Context(), wire.WriteFile{Path: "f", User: "ann"}, strings.NewReader(""))
	for _, err := range []error{deleteErr, writeErr} {
		if err == nil || !strings.Contains(err.Error(), "older agent") || len(calls) != 2 {
			t.Errorf("after %d calls: %v", len(calls), err)
		}
	}
}
