package forward

import (
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]vm.Forward{
		"80":             {GuestPort: 80},
		"8080:80":        {HostPort: 8080, GuestPort: 80},
		"0.0.0.0::80":    {Bind: "0.0.0.0", GuestPort: 80},
		"[::1]:8080:80":  {Bind: "::1", HostPort: 8080, GuestPort: 80},
		"localhost:0:80": {Bind: "localhost", GuestPort: 80},
		"":               {}, "0": {}, "80:": {}, "65536": {}, "-1:80": {}, "web:80": {}, "80/udp": {}, "1:2:3:4": {},
	} {
		if got, err := Parse(text); got != want || (err == nil) != (want != vm.Forward{}) {
			t.Errorf("Parse(%q) = %+v, %v", text, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("[::1]:8080:80")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text)
		inRange := 1 <= got.GuestPort && got.GuestPort <= 65535 && 0 <= got.HostPort && got.HostPort <= 65535
		if err == nil && !inRange {
			t.Errorf("Parse(%q) = %+v", text, got)
		}
	})
}

func TestApplyOpensAndCloses(t *testing.T) {
	set := NewSet(func(_ context.Context, port int) (io.ReadWriteCloser, error) {
		near, far := net.Pipe()
		go func() { _, _ = fmt.Fprint(far, port) }()
		return near, nil
	})
	port, err := Probe(Loopback, 0)
	if err != nil {
		t.Fatal(err)
	}
	taken := vm.Forward{Bind: "127.0.0.1", HostPort: port, GuestPort: 9}
	free := vm.Forward{Bind: Loopback, HostPort: port, GuestPort: 7}
	if err := set.Apply([]vm.Forward{free, taken}); !errdefs.Is(err, api.CodeAlreadyExists) {
		t.Errorf("two forwards on one port: %v", err)
	}
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	reply := make([]byte, 1)
	if _, err := conn.Read(reply); string(reply) != "7" {
		t.Errorf("reached %q, %v", reply, err)
	}
	_ = set.Apply(nil)
	if _, err := conn.Read(reply); err == nil {
		t.Error("a connection outlived its forward")
	}
	if _, err := Probe(Loopback, port); err != nil {
		t.Errorf("the port is still taken: %v", err)
	}
}
