package sshserver

import (
	"io"

	"golang.org/x/crypto/ssh"
)

// Refuse ends a connection before its handshake, with a reason that the client shows to its user.
// It returns when the client has left, which would otherwise report a broken pipe instead.
func Refuse(stdin io.Reader, stdout io.Writer, reason string) {
	const disconnect, serviceNotAvailable = 1, 7
	message := ssh.Marshal(struct {
		Type           byte
		Code           uint32
		Text, Language string
	}{disconnect, serviceNotAvailable, reason, ""})

	// A packet is its length, that of its padding, a message, and at least 4 bytes that fill its last block.
	const headerSize, blockSize = 5, 8
	padding := 2*blockSize - (headerSize+len(message))%blockSize
	body := append(append([]byte{byte(padding)}, message...), make([]byte, padding)...)
	packet := ssh.Marshal(struct{ Body []byte }{body})
	if _, err := io.WriteString(stdout, version+"\r\n"+string(packet)); err == nil {
		_, _ = io.Copy(io.Discard, stdin)
	}
}
