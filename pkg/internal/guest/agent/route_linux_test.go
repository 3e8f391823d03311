package agent

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestAwaitRoute(t *testing.T) {
	const local = "Iface\tDestination\tGateway\nenp0s3\t007FA8C0\t00000000\n"
	table := filepath.Join(t.TempDir(), "route")
	write := func(routes string) {
		if err := os.WriteFile(table, []byte(routes), 0o600); err != nil {
			t.Error(err)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		waited := func() time.Duration {
			began := time.Now()
			awaitRoute(table, time.Minute)
			return time.Since(began).Round(time.Second)
		}
		write(local)
		if got := waited(); got != time.Minute {
			t.Errorf("with no default route it waited %v", got)
		}
		time.AfterFunc(3*time.Second, func() { write(local + "enp0s3\t00000000\t017FA8C0\n") })
		if got := waited(); got != 3*time.Second {
			t.Errorf("for a route that came after 3s it waited %v", got)
		}
	})
}
