//go:build linux

package framework

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// serialBridge makes the agent's serial ports look like a vsock to the driver.
// It plays the host's part of the serial handshake, and the agent's part of the
// vsock one: see docs/guest-protocol.md.
type serialBridge struct {
	control, data *net.UnixConn
	lines         chan string

	connecting sync.Mutex
	// hangUp ends the one connection that the data port can carry.
	hangUp func()
}

func newSerialBridge(control, data *net.UnixConn) *serialBridge {
	b := &serialBridge{control: control, data: data, lines: make(chan string, 1024), hangUp: func() {}}
	go func() {
		defer close(b.lines)
		for scanner := bufio.NewScanner(control); scanner.Scan(); {
			if strings.HasPrefix(scanner.Text(), "mirage ") {
				b.lines <- scanner.Text()
			}
		}
	}()
	return b
}

func errReset() error {
	return &Error{Domain: "NSPOSIXErrorDomain", Code: 54, LocalizedDescription: "Connection reset by peer"}
}

func (b *serialBridge) connect(port uint32) (net.Conn, error) {
	// One caller waits for the agent. Those who come meanwhile are refused.
	if port != 1024 || !b.connecting.TryLock() {
		return nil, errReset()
	}
	defer b.connecting.Unlock()
	b.hangUp()
	token := rand.Text()
	if !b.reset(token) || b.data.SetDeadline(time.Time{}) != nil {
		return nil, errReset()
	}
	fromGuest := bufio.NewReader(b.data)
	for seen := []byte{}; !bytes.HasSuffix(seen, []byte(token)); {
		next, err := fromGuest.ReadByte()
		if err != nil {
			return nil, errReset()
		}
		seen = append(seen, next)
	}
	_, _ = io.WriteString(b.data, token)
	ours, theirs := socketPair()
	b.splice(ours, fromGuest)
	return theirs, nil
}

// reset has the agent begin a session on the data port.
func (b *serialBridge) reset(token string) bool {
	for len(b.lines) > 0 {
		<-b.lines
	}
	_, _ = fmt.Fprintf(b.control, "\nmirage serial 1 %s\n", token)
	for line := range b.lines {
		if strings.HasPrefix(line, "mirage up") {
			return false
		}
		if strings.HasSuffix(line, token) {
			return true
		}
	}
	return false
}

// splice carries bytes until either end hangs up, or the agent comes or goes.
func (b *serialBridge) splice(host *net.UnixConn, fromGuest io.Reader) {
	var work sync.WaitGroup
	ended := make(chan struct{})
	end := sync.OnceFunc(func() {
		close(ended)
		_ = host.Close()
		_ = b.data.SetDeadline(time.Now())
	})
	b.hangUp = func() {
		end()
		work.Wait()
	}
	work.Go(func() {
		defer end()
		select {
		case <-b.lines:
		case <-ended:
		}
	})
	work.Go(func() {
		defer end()
		var version, token string
		fromHost := bufio.NewReader(host)
		if _, err := fmt.Fscanf(fromHost, "\nmirage vsock %s %s\n", &version, &token); err != nil {
			return
		}
		_, _ = fmt.Fprintf(host, "mirage ready %s %s\n", version, token)
		work.Go(func() {
			defer end()
			_, _ = io.Copy(host, fromGuest)
		})
		_, _ = io.Copy(b.data, fromHost)
	})
}
