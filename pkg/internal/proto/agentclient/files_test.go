package agentclient_test

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// lyingGuest returns a client whose every call is answered by lie.
func lyingGuest(lie func(conn *wire.Conn, raw io.Writer)) *agentclient.Client {
	return agentclient.New(func(context.Context) (io.ReadWriteCloser, error) {
		host, guest := net.Pipe()
		go func() {
			defer guest.Close()
			conn := wire.NewConn(guest)
			if _, _, err := conn.Accept(); err == nil {
				lie(conn, guest)
			}
		}()
		return host, nil
	})
}

// sending answers with a tar stream of a folder, and the entries that next makes.
func sending(next func(i int) *tar.Header) func(*wire.Conn, io.Writer) {
	return func(conn *wire.Conn, _ io.Writer) {
		out := tar.NewWriter(conn)
		err := out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: ".", Mode: 0o755})
		for i := 0; err == nil && next(i) != nil; i++ {
			if err = out.WriteHeader(next(i)); err == nil {
				_, err = out.Write(make([]byte, next(i).Size))
			}
		}
	}
}

func entries(headers ...*tar.Header) func(int) *tar.Header {
	return func(i int) *tar.Header { return append(headers, nil)[i] }
}

func TestALyingGuestWritesNothingOnTheHost(t *testing.T) {
	for name, c := range map[string]struct {
		lie  func(*wire.Conn, io.Writer)
		want api.Code
	}{
		"an escaping path": {sending(entries(&tar.Header{Name: "../escaped"})), api.CodeCorrupt},
		"a path through a link": {
			sending(entries(
				&tar.Header{Typeflag: tar.TypeSymlink, Name: "up", Linkname: ".."},
				&tar.Header{Name: "up/escaped"},
			)),
			api.CodeCorrupt,
		},
		"an end in the middle": {sending(entries(&tar.Header{Name: "whole", Size: 9})), api.CodeAgentUnreachable},
		"endless entries": {
			sending(func(i int) *tar.Header { return &tar.Header{Name: strconv.Itoa(i)} }),
			api.CodeLimitExceeded,
		},
		"endless bytes": {
			sending(func(i int) *tar.Header { return &tar.Header{Name: strconv.Itoa(i), Size: 1 << 20} }),
			api.CodeLimitExceeded,
		},
		"an oversized frame": {
			func(_ *wire.Conn, raw io.Writer) {
				_, _ = raw.Write([]byte{byte(wire.KindData), 0xff, 0xff, 0xff, 0xff})
			}, api.CodeLimitExceeded,
		},
	} {
		t.Run(name, func(t *testing.T) {
			top := t.TempDir()
			target := archive.Target{Path: top + "/copy", MaxEntries: 200, MaxBytes: 8 << 20}
			_, _, err := lyingGuest(c.lie).CopyOut(t.Context(), wire.Pack{Path: "/x"}, target)
			if left, _ := os.ReadDir(top); !errdefs.Is(err, c.want) || len(left) != 0 {
				t.Errorf("got %v, and %v was left; want %s", err, left, c.want)
			}
		})
	}
}

func TestAnswersAreHeldToTheirRequests(t *testing.T) {
	answering := func(reply any) *agentclient.Client {
		return lyingGuest(func(conn *wire.Conn, _ io.Writer) { _ = conn.Send(reply) })
	}
	ctx, page := t.Context(), wire.Page{Items: 2, Bytes: 1000}
	_, long := answering(&wire.FileContent{Data: make([]byte, 11)}).ReadFile(ctx, wire.ReadFile{Limit: 10})
	_, endless := answering(&wire.FileContent{More: true}).ReadFile(ctx, wire.ReadFile{Limit: 10})
	_, many := answering(&wire.Listing{Entries: make([]wire.FileInfo, 3)}).ListFiles(ctx, wire.ListFiles{Page: page})
	wideMatch := wire.Match{Text: strings.Repeat("x", 1<<20)}
	_, wide := answering(&wire.Found{Matches: []wire.Match{wideMatch}}).Search(ctx, wire.Search{Page: page})
	for _, err := range []error{long, endless, many, wide} {
		if !errdefs.Is(err, api.CodeCorrupt) {
			t.Errorf("not all of these were refused: %v", errors.Join(long, endless, many, wide))
		}
	}
}
