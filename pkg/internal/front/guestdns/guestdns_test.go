package guestdns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

// mockGuest has two files, and reaches one name server, at 192.0.2.53.
type mockGuest struct{ hosts, resolvConf string }

func (g mockGuest) ReadFile(_ context.Context, request wire.ReadFile) (wire.FileContent, error) {
	if request.Path == "/etc/hosts" {
		return wire.FileContent{Data: []byte(g.hosts)}, nil
	}
	return wire.FileContent{Data: []byte(g.resolvConf)}, nil
}

type pipe struct{ net.Conn }

func (p pipe) CloseWrite() error { return p.Close() }

func (mockGuest) Connect(_ context.Context, address wire.Address) (agentclient.Conn, error) {
	if address.Hosts[0].String() != "192.0.2.53" || address.Port != 53 {
		return nil, errors.New("refused")
	}
	client, server := net.Pipe()
	go answer(&dns.Conn{Conn: server})
	return pipe{client}, nil
}

func answer(conn *dns.Conn) {
	defer conn.Close()
	records := map[string][]string{
		"db.corp.test. A":  {"db.corp.test. A 192.0.2.1"},
		"db.other.test. A": {"db.other.test. A 192.0.2.5"},
		"www.test. A":      {"www.test. CNAME web.test.", "web.test. A 192.0.2.2"},
		"www.test. AAAA":   {"www.test. AAAA 2001:db8::2"},
		"pinned.test. A":   {"pinned.test. A 192.0.2.4"},
	}
	for {
		query, err := conn.ReadMsg()
		if err != nil {
			return
		}
		reply := new(dns.Msg).SetReply(query)
		for _, text := range records[query.Question[0].Name+" "+dns.TypeToString[query.Question[0].Qtype]] {
			record, _ := dns.NewRR(text)
			reply.Answer = append(reply.Answer, record)
		}
		_ = conn.WriteMsg(reply)
	}
}

const (
	hosts      = "192.0.2.9 other Pinned.test # www.test\n"
	resolvConf = "nameserver 192.0.2.54\nnameserver 192.0.2.53\nsearch empty.test corp.test other.test\n"
)

func TestLookUp(t *testing.T) {
	for name, want := range map[string]string{
		"::ffff:192.0.2.7": "[192.0.2.7]",
		"localhost":        "[127.0.0.1 ::1]",
		"pinned.test":      "[192.0.2.9]",
		"www.test":         "[192.0.2.2 2001:db8::2]",
		"db":               "[192.0.2.1]",
		"db.":              "[]",
		"no..name":         "[]",
	} {
		addresses, err := LookUp(t.Context(), mockGuest{hosts, resolvConf}, name)
		rig.Equal(t, name, fmt.Sprint(addresses), want)
		rig.Equal(t, name+" fails", err != nil, want == "[]")
	}
}

func FuzzLookUp(f *testing.F) {
	f.Add(hosts, resolvConf, "db")
	f.Add(strings.Repeat("192.0.2.1 many\n", 100), "search\nnameserver\noptions ndots:", "many")
	f.Add("", "search . ..\nnameserver x", "")
	f.Fuzz(func(t *testing.T, hosts, resolvConf, name string) {
		addresses, err := LookUp(t.Context(), mockGuest{hosts, resolvConf}, name)
		if (err == nil) != (len(addresses) > 0) || len(addresses) > maxAddresses {
			t.Errorf("got %v, %v", addresses, err)
		}
	})
}
