package rfb

import (
	"crypto/des" //nolint:gosec // The protocol prescribes it.
	"encoding/binary"
	"fmt"
	"image"
	"io"
	"math/bits"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	securityNone     = 1
	securityPassword = 2

	maxText = 4096
)

type serverInfo struct {
	name string
	size image.Point
}

// greeter speaks the opening of the protocol, in versions 3.3, 3.7 and 3.8.
type greeter struct {
	*reader
	out   io.Writer
	minor int
}

func handshake(in *reader, out io.Writer, password string) (server serverInfo, err error) {
	g := greeter{reader: in, out: out}
	g.agreeOnVersion()
	g.authenticate(password)
	const shared = 1 // other clients stay connected
	g.send([]byte{shared})
	server.size = g.point()
	g.checkSize(server.size)
	g.skip(16) // the server's own pixel format
	server.name = g.text()

	// Blue, green, red and a spare byte: the format that both servers hold.
	g.send([]byte{setPixelFormat, 0, 0, 0, 32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 16, 8, 0, 0, 0, 0})
	// Apple's server drops a client that cannot follow a change of size.
	encodings := []int32{encodingRaw, encodingDesktopSize, encodingCursor, encodingLastRect}
	message := []byte{setEncodings, 0, 0, byte(len(encodings))}
	for _, encoding := range encodings {
		message = binary.BigEndian.AppendUint32(message, uint32(encoding))
	}
	g.send(message)
	return server, g.err
}

func (g *greeter) send(message []byte) {
	if g.err != nil {
		return
	}
	if _, err := g.out.Write(message); err != nil {
		g.err = connectionLost(err)
	}
}

func (g *greeter) agreeOnVersion() {
	greeting := string(g.bytes(12))
	var major int
	if _, err := fmt.Sscanf(greeting, "RFB %d.%d\n", &major, &g.minor); err != nil || major != 3 {
		g.refuse("the greeting %q", greeting)
	}
	g.minor = min(g.minor, 8)
	if g.minor < 7 {
		g.minor = 3
	}
	g.send(fmt.Appendf(nil, "RFB 003.%03d\n", g.minor))
}

func (g *greeter) authenticate(password string) {
	security := g.chooseSecurity()
	if security == securityPassword {
		g.send(answer(g.bytes(16), password))
	}
	// Before version 3.8, a server that asks for no password sends no result.
	hasResult := security == securityPassword || g.minor == 8
	if hasResult && g.number(4) != 0 {
		g.fail(errdefs.New(api.CodeDenied, "the screen's server refused the password"))
	}
}

func (g *greeter) chooseSecurity() byte {
	var offered []byte
	if g.minor == 3 {
		offered = []byte{byte(g.number(4))}
	} else {
		offered = g.bytes(g.number(1))
	}
	for _, security := range []byte{securityNone, securityPassword} {
		if slices.Contains(offered, security) {
			if g.minor != 3 {
				g.send([]byte{security})
			}
			return security
		}
	}
	g.refuse("the kinds of security %v", offered)
	return 0
}

// answer encrypts the challenge with the first eight bytes of the password, the
// bits of each in reverse.
func answer(challenge []byte, password string) []byte {
	var key [8]byte
	copy(key[:], password)
	for i := range key {
		key[i] = bits.Reverse8(key[i])
	}
	cipher, _ := des.NewCipher(key[:]) //nolint:gosec // It fails only for a key of another size.
	for block := range slices.Chunk(challenge, des.BlockSize) {
		cipher.Encrypt(block, block)
	}
	return challenge
}

func (g *greeter) text() string {
	length := g.number(4)
	if length > maxText {
		g.refuse("a name of %d bytes", length)
		return ""
	}
	return string(g.bytes(length))
}
