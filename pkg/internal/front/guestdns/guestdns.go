// Package guestdns finds the addresses of a name as a guest's programs would: in its /etc/hosts,
// and then from the servers of its /etc/resolv.conf. Those are asked from inside the guest, so its
// network rules hold, and the host's own resolver never sees the name. The work is done here
// because a resolver would make the agent too large.
package guestdns

import (
	"context"
	"encoding/binary"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// These two are the C library's limits.
	maxServers    = 3
	maxCandidates = 7

	maxAddresses = 16
	maxFileSize  = 1 << 20
	// answerTimeout is the wait for one server.
	answerTimeout = 10 * time.Second
)

// Guest is the part of an agent's client that a look-up needs.
type Guest interface {
	ReadFile(context.Context, wire.ReadFile) (wire.FileContent, error)
	Connect(context.Context, wire.Address) (agentclient.Conn, error)
}

// LookUp returns at least one address of a host, which is a name or an address.
func LookUp(ctx context.Context, guest Guest, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	if strings.EqualFold(host, "localhost") {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	hosts, err := readIfThere(ctx, guest, "/etc/hosts")
	if err != nil {
		return nil, err
	}
	addresses := findInHosts(hosts, strings.TrimSuffix(host, "."))
	if len(addresses) == 0 {
		if addresses, err = askServers(ctx, guest, host); err != nil {
			return nil, err
		}
	}
	if len(addresses) == 0 {
		return nil, errdefs.New(api.CodeUnavailable, "the guest finds no address for %q", host).
			WithHint("Check the name, and the VM's network with `mirage info NAME` (vm_info).")
	}
	return addresses[:min(len(addresses), maxAddresses)], nil
}

func readIfThere(ctx context.Context, guest Guest, path string) (string, error) {
	content, err := guest.ReadFile(ctx, wire.ReadFile{Path: path, Limit: maxFileSize})
	if errdefs.Is(err, api.CodeNotFound) {
		return "", nil
	}
	return string(content.Data), err
}

func findInHosts(hosts, name string) (addresses []netip.Addr) {
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		address, err := netip.ParseAddr(words[0])
		isName := func(word string) bool { return strings.EqualFold(word, name) }
		if err == nil && slices.ContainsFunc(words[1:], isName) {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses
}

// askServers tries the name with each domain of the search list, until one has addresses.
func askServers(ctx context.Context, guest Guest, name string) ([]netip.Addr, error) {
	resolvConf, err := readIfThere(ctx, guest, "/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	config, err := dns.ClientConfigFromReader(strings.NewReader(resolvConf))
	if err != nil {
		return nil, err
	}
	candidates := config.NameList(name)
	for _, server := range config.Servers[:min(len(config.Servers), maxServers)] {
		addresses, err := askServer(ctx, guest, server, candidates[:min(len(candidates), maxCandidates)])
		if err == nil || errdefs.Is(err, api.CodeUnsupported) {
			return addresses, err
		}
	}
	return nil, ctx.Err()
}

// askServer uses TCP, so that no answer is lost or cut.
func askServer(ctx context.Context, guest Guest, server string, names []string) ([]netip.Addr, error) {
	address, err := netip.ParseAddr(server)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	conn, err := guest.Connect(ctx, wire.Address{Hosts: []netip.Addr{address}, Port: 53})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	for _, name := range names {
		version4, err := ask(conn, name, dns.TypeA)
		if err != nil {
			return nil, err
		}
		version6, err := ask(conn, name, dns.TypeAAAA)
		if addresses := slices.Concat(version4, version6); len(addresses) > 0 {
			return addresses, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func ask(conn io.ReadWriter, name string, recordType uint16) (addresses []netip.Addr, err error) {
	reply, err := exchange(conn, new(dns.Msg).SetQuestion(name, recordType))
	if err != nil {
		return nil, err
	}
	if reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return nil, dns.ErrRcode
	}
	for _, record := range reply.Answer {
		var bytes []byte
		switch record := record.(type) {
		case *dns.A:
			bytes = record.A
		case *dns.AAAA:
			bytes = record.AAAA
		}
		if address, isAddress := netip.AddrFromSlice(bytes); isAddress {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses, nil
}

// exchange sends a message and reads the reply. Each follows its length.
func exchange(conn io.ReadWriter, query *dns.Msg) (*dns.Msg, error) {
	packed, err := query.Pack()
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...)); err != nil {
		return nil, err
	}
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	packed = make([]byte, length)
	if _, err := io.ReadFull(conn, packed); err != nil {
		return nil, err
	}
	var reply dns.Msg
	return &reply, reply.Unpack(packed)
}
