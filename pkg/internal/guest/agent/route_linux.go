package agent

import (
	"os"
	"strings"
	"time"
)

const (
	routeTable = "/proc/net/route"
	// routeTimeout bounds the wait, since a system may never configure its card.
	routeTimeout = 15 * time.Second
)

// awaitRoute gives a system's own DHCP client time to finish, so that the first
// command, and every fork of this moment, finds the guest online.
func awaitRoute(table string, timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	for !hasDefaultRoute(table) && time.Now().Before(deadline) {
		time.Sleep(50 * time.Millisecond)
	}
}

func hasDefaultRoute(table string) bool {
	routes, _ := os.ReadFile(table)
	for route := range strings.Lines(string(routes)) {
		if fields := strings.Fields(route); len(fields) > 1 && fields[1] == "00000000" {
			return true
		}
	}
	return false
}
