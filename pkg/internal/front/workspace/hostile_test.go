package workspace_test

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

// lie is what a hostile agent says of one file.
type lie struct {
	manifest.Entry
	content string
}

func lieAbout(path string, kind manifest.Kind, content string) lie {
	version := manifest.Version{Kind: kind, Size: int64(len(content))}
	return lie{Entry: manifest.Entry{Path: path, Version: version}, content: content}
}

// liar returns an agent that lists some files, and sends all of them whatever it is asked for.
func liar(lies ...lie) *agentclient.Client {
	serve := func(stream net.Conn) {
		defer stream.Close()
		conn := wire.NewConn(stream)
		name, _, _ := conn.Accept()
		encoder := manifest.NewEncoder(conn)
		for _, one := range lies {
			if name == string(wire.CallScanWorkspace) {
				_ = encoder.Put(one.Entry)
			} else {
				_ = encoder.PutWithContent(one.Entry, strings.NewReader(one.content))
			}
		}
		_ = encoder.Close()
		_ = conn.CloseWrite()
		_ = conn.Send(&wire.None{})
	}
	return agentclient.New(func(context.Context) (io.ReadWriteCloser, error) {
		host, guest := net.Pipe()
		go serve(guest)
		return host, nil
	})
}

func TestAHostileAgentIsRefused(t *testing.T) {
	file := func(path string) lie { return lieAbout(path, manifest.Regular, "x") }
	huge := file("a")
	huge.Size = 1 << 30
	for name, c := range map[string]struct {
		lies []lie
		code api.Code
	}{
		"a path that climbs":    {[]lie{file("../x")}, api.CodeCorrupt},
		"an absolute path":      {[]lie{file("/etc/x")}, api.CodeCorrupt},
		"a path in .git":        {[]lie{file(".git/hooks/x")}, api.CodeCorrupt},
		"a path twice":          {[]lie{file("a"), file("a")}, api.CodeCorrupt},
		"a path too deep":       {[]lie{file(strings.Repeat("d/", 300) + "x")}, api.CodeLimitExceeded},
		"a file below a link":   {[]lie{lieAbout("l", manifest.Link, "."), file("l/x")}, api.CodeWrongState},
		"a NUL in a link":       {[]lie{lieAbout("l", manifest.Link, "a\x00/..")}, api.CodeCorrupt},
		"more than a disk fits": {[]lie{huge}, api.CodeLimitExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			w := newPair(t, "").open()
			defer w.Close()
			_, err := w.GuestChanges(t.Context(), liar(c.lies...), nil)
			if !errdefs.Is(err, c.code) {
				t.Fatalf("got %v, want %s", err, c.code)
			}
		})
	}
}

func TestTheHostFiltersAndHashesForItself(t *testing.T) {
	p := newPair(t, "", "private")
	w := p.open()
	defer w.Close()
	changes, err := w.GuestChanges(t.Context(), liar(lieAbout("private/x", manifest.Regular, "x")), nil)
	rig.Must(t, err)
	rig.Equal(t, "changes at an excluded path", changes.Len(), 0)

	// Both claim the same hash.
	var digests []string
	for _, content := range []string{"shown", "other"} {
		changes, err := w.GuestChanges(t.Context(), liar(lieAbout("a", manifest.Regular, content)), nil)
		rig.Must(t, err)
		digests = append(digests, changes.Digest())
	}
	if digests[0] == digests[1] {
		t.Error("two contents have one digest")
	}
}
