package network

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/mirage/mirage/tests/rig"
)

// journal is what a mock server has seen.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

// with returns the lines that contain part.
func (j *journal) with(part string) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.lines), func(line string) bool { return !strings.Contains(line, part) })
}

// serveDNS answers from zone, and never answers a name that begins with "silent".
func serveDNS(t *testing.T, address string, zone map[string]string) (questions *journal) {
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", address+":53")
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	questions = new(journal)
	go func() {
		packet := make([]byte, 1500)
		for {
			size, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			var message dnsmessage.Message
			if message.Unpack(packet[:size]) != nil || len(message.Questions) != 1 {
				continue
			}
			question := message.Questions[0]
			name := strings.TrimSuffix(question.Name.String(), ".")
			questions.add(name)
			if strings.HasPrefix(name, "silent") {
				continue
			}
			message.Response = true
			message.RecursionAvailable = true
			message.Additionals = nil
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			addr, err := netip.ParseAddr(zone[name])
			switch {
			case err != nil:
				message.RCode = dnsmessage.RCodeNameError
			case question.Type == dnsmessage.TypeSOA:
				body := &dnsmessage.SOAResource{NS: question.Name, MBox: question.Name, Serial: 1234}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: body}}
			case addr.Is4() && question.Type == dnsmessage.TypeA:
				message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}}}
			case addr.Is6() && question.Type == dnsmessage.TypeAAAA:
				body := &dnsmessage.AAAAResource{AAAA: addr.As16()}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: body}}
			}
			reply, _ := message.Pack()
			_, _ = conn.WriteTo(reply, from)
		}
	}()
	return questions
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serveTCP returns a journal with a line for each connection.
func serveTCP(t *testing.T, address string, handle func(net.Conn)) *journal {
	listener, connections := listen(t, address), new(journal)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connections.add(conn.LocalAddr().String())
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return connections
}

// serveWeb serves HTTP on port 80 and, with a certificate, HTTPS on port 443.
func serveWeb(t *testing.T, address string, handler http.Handler, certificates ...tls.Certificate) {
	server := func() *http.Server {
		return &http.Server{
			Handler:   handler,
			TLSConfig: &tls.Config{Certificates: certificates},
			ErrorLog:  log.New(io.Discard, "", 0),
		}
	}
	go server().Serve(listen(t, address+":80")) //nolint:errcheck // ends with its listener
	if len(certificates) > 0 {
		go server().ServeTLS(listen(t, address+":443"), "", "") //nolint:errcheck // ends with its listener
	}
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// newCertificate returns a self-signed certificate, and the file that holds it.
func newCertificate(t *testing.T, names ...string) (tls.Certificate, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mock " + names[0]}, DNSNames: names, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	path := filepath.Join(t.TempDir(), "mock.pem")
	rig.Must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, path
}
