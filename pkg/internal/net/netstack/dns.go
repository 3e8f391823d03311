package netstack

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/hostdns"
)

const (
	portDNS = 53
	// lookupTimeout is just under the five seconds after which C libraries ask again.
	lookupTimeout     = 4 * time.Second
	streamIdleTimeout = 10 * time.Second

	headerSize        = 12
	maxQuerySize      = 1500
	maxDatagramAnswer = 512
)

// nameServer answers from the host's resolver. It never forwards the guest's
// packets, so nothing but an allowed name and a type can leave in one.
type nameServer struct {
	gate    *egress.Gate
	limiter *rate.Limiter
	// lookups has an element for each lookup that is under way.
	lookups chan struct{}
}

func newNameServer(gate *egress.Gate) nameServer {
	return nameServer{
		gate:    gate,
		limiter: rate.NewLimiter(lookupsPerSecond, 2*lookupsPerSecond),
		lookups: make(chan struct{}, maxLookups),
	}
}

// servePackets answers queries over UDP until ctx ends.
func (s nameServer) servePackets(ctx context.Context, conn net.PacketConn) {
	disarm := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer disarm()
	for s.limiter.Wait(ctx) == nil {
		query := make([]byte, maxQuerySize)
		size, from, err := conn.ReadFrom(query)
		if err != nil {
			continue // an ICMP error from the guest, or the end of ctx
		}
		select {
		case s.lookups <- struct{}{}:
		default:
			continue // the guest asks again
		}
		go func() {
			defer func() { <-s.lookups }()
			if reply := s.answer(ctx, query[:size], maxDatagramAnswer); reply != nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}()
	}
}

// serveStream answers the queries on one TCP connection. Each message follows its length.
func (s nameServer) serveStream(ctx context.Context, conn net.Conn) {
	for s.limiter.Wait(ctx) == nil {
		if err := conn.SetDeadline(time.Now().Add(streamIdleTimeout)); err != nil {
			return
		}
		var size uint16
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil || size > maxQuerySize {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		s.lookups <- struct{}{}
		reply := s.answer(ctx, query, math.MaxUint16)
		<-s.lookups
		if reply == nil {
			return
		}
		length := binary.BigEndian.AppendUint16(nil, uint16(len(reply)))
		if _, err := conn.Write(append(length, reply...)); err != nil {
			return
		}
	}
}

// answer returns a reply of at most limit bytes, or nil for what is no query. A query may
// raise the limit of a datagram.
func (s nameServer) answer(ctx context.Context, packed []byte, limit int) []byte {
	var query dns.Msg
	err := query.Unpack(packed)
	if len(packed) < headerSize || query.Response {
		return nil
	}
	reply := new(dns.Msg).SetReply(&query)
	reply.RecursionAvailable = true
	if options := query.IsEdns0(); options != nil {
		reply.SetEdns0(hostdns.MaxDatagram, false)
		limit = max(limit, min(int(options.UDPSize()), hostdns.MaxDatagram))
	}
	switch {
	case err != nil || len(query.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case query.Opcode != dns.OpcodeQuery || !isAnswerable(query.Question[0]):
		reply.Rcode = dns.RcodeNotImplemented
	default:
		found := s.resolve(ctx, query.Question[0])
		reply.Rcode = found.code
		reply.Answer = found.answers
		reply.Ns = found.authority
	}
	return packReply(reply, limit)
}

// isAnswerable reports whether a question is for records, and not for a zone's transfer or the like.
func isAnswerable(question dns.Question) bool {
	isRequest := question.Qtype == dns.TypeOPT || dns.TypeTKEY <= question.Qtype && question.Qtype < dns.TypeANY
	return question.Qclass == dns.ClassINET && !isRequest
}

// packReply encodes a reply. If its records cannot be encoded it reports a failure in their
// place. If they pass limit it marks the reply as truncated, and the guest asks again over TCP.
func packReply(reply *dns.Msg, limit int) []byte {
	reply.Compress = true
	packed, err := reply.Pack()
	switch {
	case err != nil:
		reply.Rcode = dns.RcodeServerFailure
	case len(packed) > limit:
		reply.Truncated = true
	default:
		return packed
	}
	reply.Answer = nil
	reply.Ns = nil
	packed, _ = reply.Pack()
	return packed
}

func (s nameServer) resolve(ctx context.Context, question dns.Question) finding {
	name, ok := egress.CleanName(question.Name)
	if question.Name == egress.Root {
		name = egress.Root
	} else if !ok {
		return finding{code: dns.RcodeNameError}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found := lookUp(ctx, s.gate, name, question.Qtype)
	// Some clients mix the case of a name, and check that the answer has it the same.
	for _, record := range found.answers {
		if strings.EqualFold(record.Header().Name, question.Name) {
			record.Header().Name = question.Name
		}
	}
	return found
}
