// Package hostdns asks the host's name servers for the records that Go's resolver has no call for.
package hostdns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/miekg/dns"
)

// MaxDatagram is the size of a message that fits in one packet on any network.
const MaxDatagram = 1232

// queryTimeout is shared among the servers, if the caller has set no deadline.
const queryTimeout = 5 * time.Second

// Resolver is the host's resolver, and the name servers behind it.
type Resolver struct {
	*net.Resolver
	// Servers returns their addresses with ports, in the order in which to try them.
	Servers func() ([]string, error)
}

// New returns the resolver of this host.
func New() Resolver { return Resolver{Resolver: net.DefaultResolver, Servers: configuredServers} }

// configuredServers reads the file at each question, since a VPN may change it at any time.
func configuredServers() ([]string, error) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	var servers []string
	for _, server := range config.Servers {
		servers = append(servers, net.JoinHostPort(server, config.Port))
	}
	if len(servers) == 0 {
		return []string{"127.0.0.1:53"}, nil // as C libraries do
	}
	return servers, nil
}

// Query returns the first reply that has the records, or says that the name or the records do
// not exist. The reply is a packed message, so that callers need not link a DNS library.
func (r Resolver) Query(ctx context.Context, name string, kind uint16) ([]byte, error) {
	servers, err := r.Servers()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	errs := []error{fmt.Errorf("no name server answers for %s", name)}
	for i, server := range servers {
		// A silent server must leave time for the others.
		share := time.Until(deadline) / time.Duration(len(servers)-i)
		reply, err := ask(ctx, server, share, dns.Fqdn(name), kind)
		if err == nil {
			reply.Compress = true
			return reply.Pack()
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

func ask(ctx context.Context, server string, timeout time.Duration, name string, kind uint16) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(MaxDatagram, false)
	client := dns.Client{Timeout: timeout}
	reply, _, err := client.ExchangeContext(ctx, query, server)
	// A truncated reply may also be one that cannot be decoded.
	if reply != nil && reply.Truncated {
		client.Net = "tcp"
		reply, _, err = client.ExchangeContext(ctx, query, server)
	}
	switch {
	case err != nil:
		return nil, err
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("%s answers %s", server, dns.RcodeToString[reply.Rcode])
	case len(reply.Question) != 1 || dns.CanonicalName(reply.Question[0].Name) != dns.CanonicalName(name):
		return nil, fmt.Errorf("%s answers another question", server)
	}
	return reply, nil
}
