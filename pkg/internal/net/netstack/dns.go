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
	lookupTimeout = 4 * time.Second
	streamIdle    = 10 * time.Second

	maxQuerySize       = 1500
	maxDatagramAnswer  = 512
	maxRecordsInAnswer = 64
)

// nameServer answers from the host's resolver. It never forwards the guest's
// packets, so nothing but an allowed name can leave in one.
type nameServer struct {
	gate    *egress.Gate
	pace    *rate.Limiter
	lookups chan struct{}
}

func newNameServer(gate *egress.Gate) nameServer {
	return nameServer{gate, rate.NewLimiter(lookupsPerSecond, 2*lookupsPerSecond), make(chan struct{}, maxLookups)}
}

func (s nameServer) servePackets(ctx context.Context, conn net.PacketConn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for s.pace.Wait(ctx) == nil {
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

func (s nameServer) serveStream(ctx context.Context, conn net.Conn) {
	for s.pace.Wait(ctx) == nil && conn.SetDeadline(time.Now().Add(streamIdle)) == nil {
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
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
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
		ID: asked.ID, OpCode: asked.OpCode, Response: true, RecursionDesired: asked.RecursionDesired, RecursionAvailable: true,
	}}
	question, err := parser.Question()
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case asked.OpCode != 0 || question.Class != dnsmessage.ClassINET:
		reply.Questions, reply.RCode = []dnsmessage.Question{question}, dnsmessage.RCodeNotImplemented
	default:
		reply.Questions = []dnsmessage.Question{question}
		reply.Answers, reply.RCode = s.resolve(ctx, question)
	}
	packed, err := reply.Pack()
	if err != nil || len(packed) > limit {
		if reply.Answers, reply.Truncated = nil, err == nil; err != nil {
			reply.RCode = dnsmessage.RCodeServerFailure
		}
		packed, _ = reply.Pack()
	}
	return packed
}

func (s nameServer) resolve(ctx context.Context, question dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	name, ok := egress.CleanName(question.Name.String())
	if !ok {
		return nil, dnsmessage.RCodeNameError
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	records, err := lookUp(ctx, s.gate, name, question.Type)
	failure, _ := errors.AsType[*net.DNSError](err)
	switch notFound := failure != nil && failure.IsNotFound; {
	case errors.Is(err, egress.ErrRefused), notFound && question.Type == dnsmessage.TypeA:
		return nil, dnsmessage.RCodeNameError
	case err != nil && !notFound: // the resolver does not tell a missing name from a missing record
		return nil, dnsmessage.RCodeServerFailure
	}
	var answers []dnsmessage.Resource
	for _, record := range records[:min(len(records), maxRecordsInAnswer)] {
		answers = append(answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: answerSeconds},
			Body:   record,
		})
	}
	return answers, dnsmessage.RCodeSuccess
}
