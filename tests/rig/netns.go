package rig

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// Internet is a block of addresses that Mirage takes for public. In a Namespace a
// test can listen on any of them, and none counts as the host's own.
const Internet = "203.0.113.0/24"

// namespaceVariable holds the name of the test that a process runs in a namespace.
const namespaceVariable = "MIRAGE_TEST_NAMESPACE"

// Namespace is a network with no way out, and a private view of mounts and
// processes. Only there may a test give a guest a network.
type Namespace struct {
	t          *testing.T
	resolvConf string
}

// Isolate runs a top-level test again, in a process of its own that has a new
// Namespace, and calls body there. All that body starts or listens on is inside the
// namespace, and ends with it.
//
// So the code before the call runs twice: first outside, where fixtures can be
// downloaded, and then inside, where they come from the cache. In the outer process,
// Isolate returns what the inner one printed.
func Isolate(t *testing.T, body func(*Namespace)) (output string) {
	t.Helper()
	if os.Getenv(namespaceVariable) != t.Name() {
		New(t).Run("create", "first") // fetches the kernel and busybox
		return rerunIsolated(t)
	}
	ns := &Namespace{t: t, resolvConf: filepath.Join(t.TempDir(), "resolv.conf")}
	ns.IP("link", "set", "lo", "up")
	ns.Route(Internet)
	ns.UseResolver("127.0.0.1")
	ns.Run("mount", "--bind", ns.resolvConf, "/etc/resolv.conf")
	body(ns)
	return ""
}

func rerunIsolated(t *testing.T) string {
	t.Helper()
	args := []string{"--net", "--mount", "--pid", "--mount-proc", "--kill-child"}
	if os.Getuid() != 0 {
		args = append(args, "--map-root-user")
	}
	run := "^" + t.Name() + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		run += "/" + subtests
	}
	// The shell stays as process 1, to reap the detached supervisors.
	args = append(args, "sh", "-c", `"$@"; exit $?`, "sh", os.Args[0], "-test.v", "-test.run="+run)
	if deadline, ok := t.Deadline(); ok {
		// The inner process times out first, so that its stacks reach the log.
		args = append(args, "-test.timeout="+(time.Until(deadline)-10*time.Second).String())
	}
	cmd := exec.CommandContext(t.Context(), "unshare", args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.Contains(strings.ToUpper(entry), "_PROXY=")
	})
	cmd.Env = append(cmd.Env, namespaceVariable+"="+t.Name())
	output, err := cmd.CombinedOutput()
	t.Logf("in its namespace:\n%s", output)
	Must(t, err)
	return string(output)
}

// Route makes a block of addresses reachable, without making them the host's own.
func (ns *Namespace) Route(block string) { ns.IP("route", "add", "local", block, "dev", "lo") }

// UseResolver changes the host's name server, as a VPN would.
func (ns *Namespace) UseResolver(address string) {
	ns.t.Helper()
	Must(ns.t, os.WriteFile(ns.resolvConf, []byte("nameserver "+address+"\n"), 0o644))
}

// IP runs ip(8).
func (ns *Namespace) IP(args ...string) { ns.Run("ip", args...) }

// Run runs a program that must succeed.
func (ns *Namespace) Run(program string, args ...string) {
	ns.t.Helper()
	if out, err := exec.CommandContext(ns.t.Context(), program, args...).CombinedOutput(); err != nil {
		ns.t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
}
