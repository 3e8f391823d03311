package network

import (
	"crypto/md5"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

type forwards struct {
	HostPort int `json:"host_port"`
	Forwards []struct{ Bind string }
}

func fetchPage(t *testing.T, address string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/", nil)
	reply, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}

func TestForwardsNeedNoNetwork(t *testing.T) {
	rig.Isolate(t, func(*rig.Namespace) {
		h := rig.New(t)
		h.Run("create", "web", "--start")
		h.Sh("web", `echo -n hello > /tmp/index.html
			httpd -h /tmp -p 127.0.0.1:80; httpd -h /tmp -p '[::1]:81'
			nc -ll -p 7 -e md5sum >/dev/null 2>&1 &`)
		wantPage := func(t *testing.T, address string) {
			t.Helper()
			if page, err := fetchPage(t, address); page != "hello" {
				t.Errorf("%s: %q, %v", address, page, err)
			}
		}
		h.Run("forward", "web", "8080:80")

		t.Run("localhost on both sides, over IPv4 and IPv6", func(t *testing.T) {
			port := strconv.Itoa(rig.JSON[forwards](h.In(t), "forward", "web", "81").HostPort)
			for _, address := range []string{
				"localhost:8080", "127.0.0.1:8080", "[::1]:8080", "127.0.0.1:" + port, "[::1]:" + port,
			} {
				wantPage(t, address)
			}
			if _, err := fetchPage(t, "203.0.113.1:8080"); err == nil {
				t.Error("the forward listens beyond the loopback")
			}
			h.In(t).Run("forward", "web", "0.0.0.0:8081:80")
			wantPage(t, "203.0.113.1:8081")
		})
		t.Run("half-close", func(t *testing.T) {
			h.In(t).Run("forward", "web", "7007:7")
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "localhost:7007")
			rig.Must(t, err)
			defer conn.Close()
			request := []byte(strings.Repeat("mirage", 1<<18))
			_, err = conn.Write(request)
			rig.Must(t, err)
			rig.Must(t, conn.(*net.TCPConn).CloseWrite())
			reply, err := io.ReadAll(conn)
			rig.Must(t, err)
			rig.Contains(t, string(reply), fmt.Sprintf("%x", md5.Sum(request)))
		})
		t.Run("more connections than fit at once", func(t *testing.T) {
			descriptors := descriptorsOf(t, h.In(t), "web")
			before := descriptors()
			for range 300 {
				wantPage(t, "localhost:8080")
			}
			rig.Eventually(t, "the descriptors return to their level", func() bool { return descriptors() <= before })
		})
		t.Run("bad input", func(t *testing.T) {
			h := h.In(t)
			listen(t, "[::1]:9000")
			h.Refused("already_exists", "forward", "web", "9000:80")
			h.Refused("already_exists", "forward", "web", "8080:81")
			h.Refused("invalid_argument", "forward", "web", "70000")
			h.Refused("not_found", "forward", "web", "--rm", "9000")
			h.Run("forward", "web", "8080:80")
			h.Run("forward", "web", "9001:9")
			if _, err := fetchPage(t, "localhost:9001"); err == nil {
				t.Error("a closed port answered")
			}
			wantPage(t, "localhost:8080")
		})
		t.Run("MCP", func(t *testing.T) {
			h := h.In(t)
			h.Configure("[profiles.default]\nexpose = false\n")
			defer h.Configure("")
			server := h.MCP(t.TempDir())
			before := rig.Call[forwards](server, "vm_forward", `{"name":"web"}`)
			rig.Call[forwards](server, "vm_forward", `{"name":"web","guest_port":80,"host_port":8082}`)
			wantPage(t, "localhost:8082")
			after := rig.Call[forwards](server, "vm_forward", `{"name":"web","action":"remove","host_port":8082}`)
			_, err := fetchPage(t, "localhost:8082")
			if err == nil || len(after.Forwards) != len(before.Forwards) {
				t.Errorf("after the removal: %+v, %v", after, err)
			}
			exposed := server.Try("vm_forward", `{"name":"web","guest_port":80,"bind":"0.0.0.0"}`)
			rig.Contains(t, exposed.Text(), "denied")
		})
		t.Run("they last as long as the VM, and no longer", func(t *testing.T) {
			h := h.In(t)
			h.Run("clone", "web", "brief", "--start")
			defer h.Run("rm", "--force", "--purge", "brief")
			h.Run("forward", "brief", "8090:80")
			h.Run("forward", "brief", "7017:7")

			h.Run("suspend", "brief")
			rig.Contains(t, h.Try("forward", "brief").Stderr, "open only when it starts")
			taken := listen(t, "127.0.0.1:7017")
			rig.Contains(t, h.Try("start", "brief", "--restore").Stderr, "localhost:7017 is in use")
			wantPage(t, "localhost:8090")
			h.Refused("unavailable", "forward", "brief", "7017:7")
			h.Run("forward", "brief", "8090:80")
			rig.Contains(t, h.Try("forward", "brief").Stderr, "localhost:7017 is in use")
			rig.Must(t, taken.Close())
			if again := h.Try("forward", "brief", "7017:7"); again.Stderr != "" {
				t.Errorf("once the port was free: %s", again.Stderr)
			}
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "localhost:7017")
			rig.Must(t, err)
			rig.Must(t, conn.Close())

			h.Run("clone", "brief", "copy")
			h.Run("rm", "--force", "brief")
			h.Run("clone", "copy", "brief", "--start")
			_, err = fetchPage(t, "localhost:8090")
			if err == nil || len(rig.JSON[forwards](h, "forward", "brief").Forwards) > 0 {
				t.Error("a new VM has the forwards of an old one")
			}
		})
	})
}
