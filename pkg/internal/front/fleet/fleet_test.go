package fleet_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

type result struct {
	Name, State, Host, Stdout, Job, Address string
	Running                                 bool
}

func front(t *testing.T, token string) *rig.Home {
	h := rig.New(t)
	h.Env = append(h.Env, "NOMAD_ADDR="+nomadAddr)
	return withToken(h, token)
}

func withToken(h *rig.Home, token string) *rig.Home {
	other := *h
	other.Env = append(slices.Clone(h.Env), "NOMAD_TOKEN="+token)
	return &other
}

func status(h *rig.Home) (s fleet.Status, allocations int) {
	s = rig.JSON[fleet.Status](h, "fleet", "status")
	for _, host := range s.Hosts {
		allocations += host.Allocations
	}
	return s, allocations
}

func awaitAllocations(t *testing.T, h *rig.Home, want, waiting int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("Nomad runs %d VMs, and %d wait", want, waiting), func() bool {
		s, got := status(h)
		return got == want && s.Waiting == waiting
	})
}

func states(h *rig.Home) string {
	var list []string
	for _, v := range h.VMs() {
		list = append(list, v.Name+" "+v.State)
	}
	return strings.Join(list, ", ")
}

// removeAllVMs leaves the cluster as a test would find it if it ran alone.
func removeAllVMs(t *testing.T, h *rig.Home) {
	t.Helper()
	for _, v := range h.VMs() {
		h.Run("rm", "--force", "--purge", v.Name)
	}
	awaitAllocations(t, h, 0, 0)
}

// startBox starts the VM box on the host one.
func startBox(h *rig.Home) { h.Run("create", "box", "--on", "one", "--start") }

func TestFleet(t *testing.T) {
	output := rig.Isolate(t, func(ns *rig.Namespace) {
		c := newCluster(t, ns)
		h := front(t, c.frontToken)
		rig.Eventually(t, "Nomad takes the set-up", func() bool {
			return withToken(h, c.operatorToken).Try("fleet", "init").Code == 0
		})
		rig.Eventually(t, "three hosts are ready", func() bool {
			return strings.Count(h.Run("fleet", "status"), "ready") == 3
		})
		for _, step := range []struct {
			name string
			test func(*testing.T, *cluster, *rig.Home)
		}{
			{"twelve runs spread over the hosts", testSpread},
			{"a Mac takes two macOS guests", testSlots},
			{"a VM is used from afar", testRemoteUse},
			{"commands and runs behave as on one host", testAsOnOneHost},
			{"programs reach the hosts", testPrograms},
			{"checkpoints are taken on the VM's host", testCheckpoints},
			{"an approval covers all of a call", testApprovals},
			{"one of several calls gets a name", testOneName},
			{"identities and profiles", testIdentities},
			{"a request waits for room, and a killed front leaks nothing", testQueue},
			{"a host is cut off and returns", testCutOff},
			{"a drained host suspends its VMs", testDrain},
			{"nothing waits for ever for a frozen host or Nomad", testFrozen},
		} {
			passed := t.Run(step.name, func(t *testing.T) {
				removeAllVMs(t, h.In(t))
				step.test(t, c, h.In(t))
			})
			if !passed {
				t.Fatal(c.nomad("status"))
			}
		}
	})
	for line := range strings.Lines(output) {
		if _, figure, ok := strings.Cut(line, "placement: "); ok {
			fmt.Print("placement: ", figure)
		}
	}
}

func testSpread(t *testing.T, c *cluster, h *rig.Home) {
	var matrix struct {
		Runs []struct{ Result result }
	}
	server := h.MCP(t.TempDir(), "--toolsets", "all")
	first := server.Try("vm_matrix", `{"images":["default"%s],"command":"uname -s","parallel":12}`,
		strings.Repeat(`,"default"`, 11))
	answer := first.StructuredContent
	var pending result
	if rig.Must(t, json.Unmarshal(answer, &pending)); pending.Running {
		answer = rig.JSON[struct{ Result json.RawMessage }](h, "job", "get", "--follow", pending.Job).Result
	}
	rig.Must(t, json.Unmarshal(answer, &matrix))
	perHost := map[string]int{}
	for _, run := range matrix.Runs {
		rig.Equal(t, "output in "+string(answer), run.Result.Stdout, "Linux\n")
		perHost[run.Result.Host]++
	}
	rig.Equal(t, fmt.Sprint("runs and hosts in ", perHost), fmt.Sprint(len(matrix.Runs), len(perHost)), "12 3")
	awaitAllocations(t, h, 0, 0)
	rig.Equal(t, "leftovers", fmt.Sprint(c.left()), "[]")
}

// There is no Mac, so this books the room and starts no guest. A booking that no
// call claims ends by itself, which frees a slot for the third.
func testSlots(t *testing.T, c *cluster, h *rig.Home) {
	t.Setenv("NOMAD_ADDR", nomadAddr)
	t.Setenv("NOMAD_TOKEN", c.frontToken)
	f, err := fleet.Open(store.Home{Dir: h.Dir})
	rig.Must(t, err)
	place := func(system api.OS) (node, waitedFor string) {
		ctx := progress.With(t.Context(), func(e progress.Event) { waitedFor = e.Step })
		node, err := f.Place(ctx, fleet.Ticket{ID: vm.NewID(), OS: system}, fleet.Preference{})
		rig.Must(t, err)
		return node, waitedFor
	}
	var times []time.Duration
	for range 5 {
		began := time.Now()
		place(api.Linux)
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	t.Logf("placement: median %v of %v", times[2], times)

	mac, waited := place(api.MacOS)
	second, waitedToo := place(api.MacOS)
	rig.Equal(t, "the second's node, and the waits", second+waited+waitedToo, mac)
	third, waited := place(api.MacOS)
	rig.Equal(t, "the third's node", third, mac)
	rig.Contains(t, waited, "1 with both macOS slots taken")
}

func testRemoteUse(t *testing.T, _ *cluster, h *rig.Home) {
	rig.Equal(t, "creation", h.Run("create", "box", "--on", "one", "--start"), "box is running on one\n")
	h.Refused("already_exists", "create", "BOX")
	piped := h.Pipe(strings.NewReader("in\x00\xff"), "exec", "box", "-i", "--", "cat; echo err >&2; exit 3")
	rig.Equal(t, "streams and status", piped, rig.Result{Stdout: "in\x00\xff", Stderr: "err\n", Code: 3})

	dir := t.TempDir()
	rig.Must(t, os.WriteFile(dir+"/sent", []byte("precious\n"), 0o644))
	h.Run("cp", dir+"/sent", "box:/data")
	h.Run("cp", "box:/data", dir+"/fetched")
	fetched, err := os.ReadFile(dir + "/fetched")
	rig.Must(t, err)
	rig.Equal(t, "a file there and back", string(fetched), "precious\n")
	agent := h.MCP(dir)
	rig.Call[result](agent, "file_copy", `{"name":"box","direction":"in","host_path":"sent","guest_path":"/by-agent"}`)
	rig.Equal(t, "an agent's command",
		rig.Call[result](agent, "vm_exec", `{"name":"box","command":"cat /by-agent"}`),
		result{Host: "one", Stdout: "precious\n"})
	h.Refused("unsupported", "run", "--mount", dir+":/mnt", "--", "true")
	h.Refused("unsupported", "build", dir, "-t", "app")
	rig.Contains(t, h.Run("logs", "box"), `"msg":"ready"`)

	server := strings.TrimSpace(h.Run("exec", "box", "-d", "--", "echo listening; nc -l -p 80 -e cat /data"))
	address := rig.JSON[result](h, "forward", "box", "80").Address
	rig.Eventually(t, "the guest answers on "+address, func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		rig.Must(t, err)
		defer conn.Close()
		reply, _ := io.ReadAll(conn)
		return string(reply) == "precious\n"
	})
	rig.Equal(t, "the job's output", h.Run("job", "get", "--follow", server), "listening\n")
	rig.Contains(t, h.Run("forward", "box"), address)
	h.Run("forward", "box", "--rm", address[strings.LastIndex(address, ":")+1:])

	// A copy stays with its disk, and each running VM is one allocation.
	rig.Equal(t, "clone", h.Run("clone", "box", "twin", "--start"), "twin is running on one\n")
	awaitAllocations(t, h, 2, 0)
	h.Run("set", "twin", "--display", "640x480")
	h.Run("restart", "twin")
	h.Run("screenshot", "twin", "-o", dir+"/screen.png")
	picture, err := os.ReadFile(dir + "/screen.png")
	rig.Must(t, err)
	rig.Contains(t, string(picture[:8]), "PNG")
	h.Run("rm", "--force", "twin")
	awaitAllocations(t, h, 1, 0)
}

func testIdentities(t *testing.T, c *cluster, h *rig.Home) {
	startBox(h)
	join := func(identity string) *rig.Home {
		other := front(t, c.frontToken)
		rig.Must(t, os.WriteFile(other.Path("granted.pem"), []byte(identity), 0o600))
		other.Run("fleet", "join", other.Path("granted.pem"))
		return other
	}
	reader := join(h.Run("fleet", "grant", "reader", "--profile", "readonly"))
	rig.Equal(t, "what a reader lists", states(reader), "box running")
	reader.Refused("denied", "exec", "box", "--", "touch /denied")
	reader.Refused("denied", "cp", reader.Path("granted.pem"), "box:/denied")
	rig.Contains(t, reader.MCP(t.TempDir()).Try("vm_exec", `{"name":"box","command":"touch /denied"}`).Text(),
		"--profile readonly")
	rig.Contains(t, c.user.Run("env", "MIRAGE_HOME="+c.homes["one"], c.user.Dir+"/bin/mirage", "audit"),
		"fleet:reader/")
	rig.Contains(t, withToken(h, "").Refused("denied", "ls"), "NOMAD_TOKEN")
	reader.Refused("denied", "fleet", "init")
	h.Refused("not_found", "approve", "0123456789ab")

	// The authority of another fleet must not replace the identity that works.
	rig.Must(t, os.WriteFile(reader.Path("fleet", "authority.pem"), []byte(h.Run("fleet", "grant", "other")), 0o600))
	withToken(reader, c.operatorToken).Refused("already_exists", "fleet", "init")
	front(t, c.operatorToken).Refused("already_exists", "fleet", "init")
	withToken(h, c.operatorToken).Run("fleet", "init")

	// A host's own certificate is of the fleet, and still lets nobody in.
	impostor := join(c.nomad("var", "get", "-item", "identity", "nomad/jobs/mirage-host"))
	impostor.Refused("unavailable", "exec", "box", "--on", "one", "--", "touch /denied")
	rig.Equal(t, "what the refused did", h.Sh("box", "ls /denied 2>/dev/null || true"), "")
}

func testQueue(t *testing.T, c *cluster, h *rig.Home) {
	startBox(h)
	var holders []*exec.Cmd
	for range 5 {
		holder := h.Command("run", "--", "echo; sleep 600")
		stdout, err := holder.StdoutPipe()
		rig.Must(t, err)
		rig.Must(t, holder.Start())
		_, err = bufio.NewReader(stdout).ReadByte()
		rig.Must(t, err)
		holders = append(holders, holder)
	}
	queued := strings.TrimSpace(h.Run("run", "-d", "--", "echo at last"))
	rig.Eventually(t, "the job says what it waits for", func() bool {
		return strings.Contains(h.Run("job", "ls"), "3 with too little free cpu")
	})
	doomed := h.Command("run", "--", "true")
	rig.Must(t, doomed.Start())
	awaitAllocations(t, h, 6, 2)

	for _, cmd := range append([]*exec.Cmd{doomed}, holders...) {
		rig.Must(t, cmd.Process.Kill())
		_ = cmd.Wait()
	}
	rig.Equal(t, "the job's output", h.Run("job", "get", "--follow", queued), "at last\n")
	awaitAllocations(t, h, 1, 0)
	rig.Equal(t, "VMs", states(h), "box running")
	rig.Equal(t, "files beyond the two of box's ticket: "+fmt.Sprint(c.left()), len(c.left()), 2)
}

func testCutOff(t *testing.T, c *cluster, h *rig.Home) {
	startBox(h)
	h.Sh("box", "echo precious > /data")
	h.Run("create", "elsewhere", "--on", "two")
	var stderr strings.Builder
	caught := h.Command("exec", "box", "--", "echo once >> /runs; echo; sleep 600")
	caught.Stderr = &stderr
	stdout, err := caught.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, caught.Start())
	_, err = bufio.NewReader(stdout).ReadByte()
	rig.Must(t, err)
	h.Sh("box", "echo in memory > /run/mark")

	c.ns.IP("link", "set", "one", "nomaster")
	rig.Equal(t, "states", states(h), "box unreachable, elsewhere stopped")
	rig.Contains(t, h.Refused("unavailable", "exec", "box", "--", "echo twice >> /runs"), "Nothing was done")
	h.Run("start", "elsewhere")
	_ = caught.Wait()
	rig.Contains(t, stderr.String(), "[unavailable]", "may have had its effect")
	rig.Eventually(t, "Nomad has noticed", func() bool {
		return strings.Contains(c.nomad("node", "status"), "disconnected")
	})

	c.ns.IP("link", "set", "one", "master", "fleet")
	rig.Eventually(t, "Nomad has it back", func() bool {
		return strings.Count(c.nomad("node", "status"), "ready") == 3
	})
	rig.Eventually(t, "its VM is back", func() bool { return states(h) == "box running, elsewhere running" })
	rig.Equal(t, "its disk and memory", h.Sh("box", "cat /data /runs /run/mark"), "precious\nonce\nin memory")
	awaitAllocations(t, h, 2, 0)
}

func testDrain(t *testing.T, c *cluster, h *rig.Home) {
	startBox(h)
	h.Sh("box", "echo in memory > /run/mark")
	node := strings.TrimSpace(c.nomad("node", "status", "-quiet", "-filter", `Name == "one"`))
	c.nomad("node", "drain", "-enable", "-yes", "-deadline", "1s", node)
	rig.Eventually(t, "box is suspended", func() bool {
		listing := c.user.Run("env", "MIRAGE_HOME="+c.homes["one"], c.user.Dir+"/bin/mirage", "ls")
		return strings.Contains(listing, "suspended")
	})
	awaitAllocations(t, h, 0, 0)
	c.nomad("node", "eligibility", "-enable", node)
	rig.Eventually(t, "it is listed again", func() bool { return states(h) == "box suspended" })
	rig.Equal(t, "its memory", h.Sh("box", "cat /run/mark"), "in memory")
	awaitAllocations(t, h, 1, 0)
}
