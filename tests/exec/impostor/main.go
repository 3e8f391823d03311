// Command impostor runs in a guest, takes the agent's place on the serial ports,
// and answers each command with the misbehaviour that the command names.
package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

// The kinds of frame, from docs/guest-protocol.md.
const (
	failure = 2
	message = 3
	data    = 4
)

func main() {
	// The next agent will not find the ports.
	check(os.Rename("/dev/vport0p1", "/dev/control"))
	check(os.Rename("/dev/vport0p2", "/dev/data"))
	check(syscall.Kill(os.Getppid(), syscall.SIGKILL))
	control, port := open("/dev/control"), open("/dev/data")

	_, err := fmt.Fprint(control, "\nmirage up 1 \n")
	check(err)
	var token string
	for lines := bufio.NewScanner(control); token == "" && lines.Scan(); {
		token, _ = strings.CutPrefix(lines.Text(), "mirage serial 1 ")
	}
	_, err = fmt.Fprintf(control, "\nmirage ready 1 %s\n", token)
	check(err)
	_, err = port.WriteString(token)
	check(err)
	for seen := ""; !strings.HasSuffix(seen, token); {
		seen += string(read(port, 1))
	}

	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.LogOutput = false, time.Hour, io.Discard
	session, err := yamux.Server(port, config)
	check(err)
	for {
		stream, err := session.Accept()
		check(err)
		go answer(stream)
	}
}

// answer ignores errors, which only say that the host has had enough.
func answer(stream io.ReadWriteCloser) {
	call := string(read(stream, binary.BigEndian.Uint32(read(stream, 5)[1:])))
	switch {
	case strings.Contains(call, "oversized"):
		_, _ = stream.Write([]byte{data, 0xff, 0xff, 0xff, 0xff})
	case strings.Contains(call, "malformed"):
		_, _ = stream.Write(frame(message, []byte{0xff}))
	case strings.Contains(call, "escapes"):
		_, _ = stream.Write(frame(failure, []byte("\x04\x1b[2J\x04\x1b[2J\x04\x1b[2J")))
	case strings.Contains(call, "endless"):
		for lines := frame(data, bytes.Repeat([]byte("y\n"), 1<<20)); ; {
			if _, err := stream.Write(lines); err != nil {
				return
			}
		}
	case strings.Contains(call, "silent"):
	default:
		_, _ = stream.Write(frame(message, nil))
		_ = stream.Close()
	}
}

func frame(kind byte, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...)
}

// open waits for the dying agent to let go of a port.
func open(path string) *os.File {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if port, err := os.OpenFile(path, os.O_RDWR, 0); err == nil {
			return port
		}
	}
}

func read(from io.Reader, size uint32) []byte {
	buffer := make([]byte, size)
	_, err := io.ReadFull(from, buffer)
	check(err)
	return buffer
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
