package sshserver

import "testing"

// SkipHangUpTimeout spares a test the wait for a command that will not end.
func SkipHangUpTimeout(t *testing.T) {
	usual := hangUpTimeout
	hangUpTimeout = 0
	t.Cleanup(func() { hangUpTimeout = usual })
}
