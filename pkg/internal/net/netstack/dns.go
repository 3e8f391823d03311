package netstack

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/time/rate"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

const (
	portDNS = 53
	// lookupTimeout is just under the five seconds after which C libraries ask again.
	lookupTimeout     = 4 * time.Second
	streamIdleTimeout = 10 * time.Second

	maxQuerySize       = 1500
	maxDatagramAnswer  = 512
	maxRecordsInAnswer = 64
)

// nameServer answers from the host's resolver. It never forwards the guest's
// packets, so nothing but an allowed name can leave in one.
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

// answer returns a reply of at most limit bytes, or nil for what is no query.
func (s nameServer) answer(ctx context.Context, query []byte, limit int) []byte {
	var parser dnsmessage.Parser
	asked, err := parser.Start(query)
	if err != nil || asked.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID:                 asked.ID,
		OpCode:             asked.OpCode,
		Response:           true,
		RecursionDesired:   asked.RecursionDesired,
		RecursionAvailable: true,
	}}
	question, err := parser.Question()
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case asked.OpCode != 0 || question.Class != dnsmessage.ClassINET:
		reply.Questions = []dnsmessage.Question{question}
		reply.RCode = dnsmessage.RCodeNotImplemented
	default:
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = s.resolve(ctx, question)
	}
	return packReply(reply, limit)
}

// packReply encodes a reply. If its answers cannot be encoded it reports a failure in their
// place. If they pass limit it marks the reply as truncated, and the guest asks again over TCP.
func packReply(reply dnsmessage.Message, limit int) []byte {
	packed, err := reply.Pack()
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeServerFailure
	case len(packed) > limit:
		reply.Truncated = true
	default:
		return packed
	}
	reply.Answers = nil
	packed, _ = reply.Pack()
	return packed
}

func (s nameServer) resolve(
	ctx context.Context, question dnsmessage.Question,
) ([]dnsmessage.Resource, dnsmessage.RCode) {
	name, ok := egress.CleanName(question.Name.String())
	if !ok {
		return nil, dnsmessage.RCodeNameError
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	records, err := lookUp(ctx, s.gate, name, question.Type)
	failure, _ := errors.AsType[*net.DNSError](err)
	// The host's resolver does not tell a missing name from a missing record. So only a
	// missing A record counts as a missing name, and any other gives an empty answer.
	notFound := failure != nil && failure.IsNotFound
	switch {
	case errors.Is(err, egress.ErrRefused), notFound && question.Type == dnsmessage.TypeA:
		return nil, dnsmessage.RCodeNameError
	case err != nil && !notFound:
		return nil, dnsmessage.RCodeServerFailure
	}
	var answers []dnsmessage.Resource
	for _, record := range records[:min(len(records), maxRecordsInAnswer)] {
		answers = append(answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{
				Name:  question.Name,
				Class: question.Class,
				TTL:   answerSeconds,
			},
			Body: record,
		})
	}
	return answers, dnsmessage.RCodeSuccess
}
