package network

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const fetch = "wget -q -O- "

func TestModes(t *testing.T) {
	rig.Isolate(t, func(ns *rig.Namespace) {
		ns.Route("10.9.0.0/16")
		ns.IP("address", "add", "198.51.100.77/32", "dev", "lo")
		serveDNS(t, "127.0.0.1", map[string]string{
			"www.test":      "203.0.113.1",
			"intranet.test": "10.9.0.1",
			"mapped.test":   "::ffff:10.9.0.1",
			"self.test":     "198.51.100.77",
		})
		serveWeb(t, "203.0.113.1", say("public"))
		h := rig.New(t)
		h.Run("create", "box", "--net", "public", "--start")

		// These run in a random order, and each puts back what it changes.
		for name, test := range map[string]func(*testing.T, *rig.Home, *rig.Namespace){
			"what each mode reaches":   testReach,
			"half-close":               testHalfClose,
			"a forward of SSH":         testSSHForward,
			"3000 short connections":   testShortConnections,
			"the resolver":             testResolver,
			"two forks at once":        testForks,
			"the host's proxy":         testProxy,
			"a refusal through MCP":    testRefusalThroughMCP,
			"notices about rules":      testNotices,
			"a guest that uses DHCP":   testDHCP,
			"bad rules change nothing": testBadRules,
		} {
			t.Run(name, func(t *testing.T) { test(t, h.In(t), ns) })
		}
	})
}

func testReach(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	// This listens on every address of the namespace: private, loopback and the host's own.
	connections := serveTCP(t, ":7000", func(conn net.Conn) { _, _ = io.WriteString(conn, "+") })
	reached := func(flags ...string) string {
		h.Run(append([]string{"set", "box"}, flags...)...)
		return h.Sh("box", `for host in www.test intranet.test mapped.test 10.9.0.1 self.test \
				host.mirage.internal 192.168.127.1; do
			[ "$(nc $host 7000 </dev/null 2>/dev/null)" = + ] && printf '%s ' $host; done; true`)
	}
	defer h.Run("set", "box", "--net", "public", "--allow", "")
	for _, c := range []struct{ flags, want string }{
		{"--net public", "www.test "},
		{"--net public --allow host.mirage.internal:7000", "www.test host.mirage.internal "},
		{"--net allowlist --allow intranet.test --allow mapped.test --allow self.test", ""},
		{"--net none", ""},
		{"--net allowlist --allow intranet.test --allow 10.9.0.0/16:7000", "intranet.test 10.9.0.1 "},
		{"--net open", "www.test intranet.test mapped.test 10.9.0.1 self.test host.mirage.internal "},
	} {
		before := len(connections.with(""))
		got := reached(strings.Fields(c.flags)...)
		dials := connections.with("")[before:]
		if got != c.want || len(dials) != len(strings.Fields(got)) {
			t.Errorf("%s reached %q with dials to %v, want %q", c.flags, got, dials, c.want)
		}
	}
}

func testHalfClose(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	serveTCP(t, "203.0.113.1:7", func(conn net.Conn) {
		request, _ := io.ReadAll(conn)
		_, _ = conn.Write(request)
	})
	sums := strings.Fields(h.Sh("box", "head -c 3000000 /dev/urandom > /tmp/sent; md5sum < /tmp/sent; "+
		"nc www.test 7 < /tmp/sent | md5sum"))
	if sums[0] != sums[2] {
		t.Errorf("the reply differs: %v", sums)
	}
}

func testShortConnections(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	const count = 3000
	serveWeb(t, "203.0.113.3", say("."))
	descriptors := descriptorsOf(t, h, "box")
	before := descriptors()
	script := fmt.Sprintf("yes http://203.0.113.3/ | head -%d | xargs -n 750 -P 4 %s | wc -c", count, fetch)
	if got := h.Sh("box", script); got != fmt.Sprint(count) {
		t.Errorf("%s were served", got)
	}
	// The first connection opens the network log, which stays open.
	rig.Eventually(t, "the descriptors return to their level", func() bool { return descriptors() <= before+1 })
}

func descriptorsOf(t *testing.T, h *rig.Home, name string) func() int {
	pid := h.Info(name).SupervisorPID
	return func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		rig.Must(t, err)
		return len(entries)
	}
}

func testResolver(t *testing.T, h *rig.Home, ns *rig.Namespace) {
	questions := serveDNS(t, "127.0.0.2", map[string]string{"vpn.test": "203.0.113.1"})
	ns.UseResolver("127.0.0.2")
	rig.Eventually(t, "the new resolver answers", func() bool {
		return h.Try("exec", "box", "--", fetch+"http://vpn.test/").Stdout == "public"
	})

	rig.Contains(t, h.Sh("box", "nslookup -type=soa vpn.test."), "serial = 1234")
	for name, isMissing := range map[string]bool{"vpn.test.": false, "gone.test.": true} {
		said := h.Try("exec", "box", "--", "nslookup -type=mx "+name).Stdout
		rig.Equal(t, name+" is missing", strings.Contains(said, "NXDOMAIN"), isMissing)
	}

	silent := h.Command("exec", "box", "--", "nslookup -type=a silent.test.")
	rig.Must(t, silent.Start())
	rig.Eventually(t, "the question arrives", func() bool { return len(questions.with("silent")) > 0 })
	rig.Contains(t, h.Sh("box", fetch+"http://vpn.test/"), "public")
	if silent.Wait() == nil {
		t.Error("a silent resolver gave an answer")
	}
	ns.UseResolver("127.0.0.1")
	rig.Eventually(t, "the old resolver answers", func() bool {
		return h.Try("exec", "box", "--", fetch+"http://www.test/").Code == 0
	})
}

func testForks(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	// The server answers nobody until both have connected.
	var both sync.WaitGroup
	both.Add(2)
	serveTCP(t, "203.0.113.1:9", func(conn net.Conn) {
		both.Done()
		both.Wait()
		_, _ = io.Copy(conn, conn)
	})
	h.Sh("box", fetch+"http://www.test/")
	h.Run("snapshot", "box", "resolved")
	h.Run("clone", "box@resolved", "source", "--net", "allowlist", "--allow", "www.test:9")
	h.Run("clone", "source", "fork", "--count", "2", "--start")
	defer h.Run("rm", "--force", "--purge", "source", "fork-1", "fork-2")
	var forks sync.WaitGroup
	names, got := [2]string{"fork-1", "fork-2"}, [2]rig.Result{}
	for i, name := range names {
		forks.Go(func() {
			// By address, as a program would that looked the name up before the fork.
			got[i] = h.Try("exec", name, "--timeout", "2m", "--",
				"hostname | nc 203.0.113.1 9; "+fetch+"http://www.test/")
		})
	}
	forks.Wait()
	for i, name := range names {
		rig.Contains(t, got[i].Stdout+got[i].Stderr, name+"\n", "refused www.test:80")
	}
}

func testProxy(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	proxy := func(w http.ResponseWriter, r *http.Request) {
		request, _ := httputil.DumpRequest(r, false)
		if r.Method == http.MethodConnect {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\n%s", request)
			return
		}
		_, _ = w.Write(request)
	}
	serveWeb(t, "127.0.0.3", http.HandlerFunc(proxy))
	// Port 80 goes by a setting. For the other ports a variable comes before the setting.
	h.Run("config", "set", "proxy.http", "http://me:pw@127.0.0.3")
	h.Run("config", "set", "proxy.https", "127.0.0.1:1")
	defer h.Run("config", "unset", "proxy")
	h.Env = append([]string{"https_proxy=127.0.0.3:80", "NO_PROXY=www.test"}, h.Env...)
	output := h.Run("run", "--net", "allowlist", "--allow", "*.test", "--",
		fetch+"http://far.test/a http://www.test/; nc far.test 22 </dev/null")
	rig.Contains(t, output,
		"GET http://far.test/a HTTP/1.1", "Proxy-Authorization: Basic bWU6cHc=", "public", "CONNECT far.test:22")
}

func testRefusalThroughMCP(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	server := h.MCP(t.TempDir())
	type result struct {
		Stdout  string
		Notices []string
	}
	const call = `{"command":"wget -q -O- http://www.test/","net":"allowlist","allow":[%s]}`
	notices := rig.Call[result](server, "vm_run", call, "").Notices
	rig.Contains(t, strings.Join(notices, " "), "refused www.test", "add allow: [www.test].")
	rig.Contains(t, rig.Call[result](server, "vm_run", call, `"www.test"`).Stdout, "public")
}

func testNotices(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	defer h.Run("set", "box", "--net", "public", "--allow", "")
	h.Run("set", "box", "--net", "allowlist", "--allow", "www.test", "--allow", "kept.test")
	rig.Contains(t, h.Try("set", "box", "--allow", "kept.test").Stderr, "also had www.test.")

	// The command succeeds, and leaves its line unfinished.
	got := h.Try("exec", "box", "--", fetch+"http://www.test/ 2>/dev/null; printf half >&2")
	rig.Equal(t, "status", got.Code, 0)
	rig.Contains(t, got.Stderr, "half\nmirage: The VM's network rules refused www.test")
	rig.Equal(t, "the next command's stderr", h.Try("exec", "box", "--", "printf half >&2").Stderr, "half")
}

func testDHCP(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	lease := h.Sh("box", `printf '#!/bin/sh\necho $1 $ip/$mask $router $dns\n' > /tmp/lease; chmod +x /tmp/lease
		udhcpc -i eth0 -n -q -s /tmp/lease`)
	rig.Contains(t, lease, "bound 192.168.127.2/24 192.168.127.1 192.168.127.1")
	rig.Equal(t, "interfaces with IPv6", h.Sh("box", "awk '{ print $NF }' /proc/net/if_inet6"), "lo")
}

func testBadRules(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	refusal := h.Refused("invalid_argument", "set", "box", "--net", "allowlist", "--allow", "localhost:80")
	rig.Contains(t, refusal, "host.mirage.internal")
	h.Refused("invalid_argument", "set", "box", "--net", "allowlist", "--allow", "https://www.test/")
	h.Refused("wrong_state", "set", "box", "--net", "bridged:br0")
	rig.Contains(t, h.Sh("box", fetch+"http://www.test/"), "public")
}
