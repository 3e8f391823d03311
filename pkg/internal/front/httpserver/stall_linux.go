package httpserver

import (
	"time"

	"golang.org/x/sys/unix"
)

// limitResending has the system close a connection whose data stays unacknowledged for that long.
func limitResending(socket int, limit time.Duration) error {
	return unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
}
