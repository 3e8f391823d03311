//go:build soak

package nested

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// TestMakeTestKVM runs that target where it is safe on any host: in the emulated guest.
// It picks a few tests, since KVM under emulation is slow and the guest has no Go.
func TestMakeTestKVM(t *testing.T) {
	suites := []string{"tests/core", "tests/bench"}
	const picked = "RUN='^TestLifeOfAVM$'"
	host, _ := startOuter(t)
	copyCheckout(t, host, suites)

	// The programs are in the guest's bin/ at the path that they have here.
	makeTestKVM := func(before, variables string) rig.Result {
		return host.Try("exec", outer, "-w", rig.Checkout(), "-e", "MIRAGE_TEST_CACHE=/root/.mirage/tests", "--",
			"unshare", "--mount", "sh", "-ec",
			before+"\nmake test-kvm PREBUILT=/suites SUITES='"+strings.Join(suites, " ")+"' "+variables)
	}
	for _, c := range []struct{ before, variables, says string }{
		{
			"sed 's/ svm / /' /proc/cpuinfo >/tmp/cpuinfo; busybox mount --bind /tmp/cpuinfo /proc/cpuinfo",
			picked, "neither vmx nor svm",
		},
		{"busybox mount --bind /tmp/cpuinfo /dev/kvm", picked, "/dev/kvm does not open"},
		{"", "SUITES=tests/nothing", "no suite tests/nothing"},
		{"", "RUN=NoSuchTest", "no tests to run"},
	} {
		result := makeTestKVM(c.before, c.variables)
		rig.Contains(t, result.Stdout+result.Stderr, c.says)
		rig.Equal(t, "it fails with "+c.says, result.Code != 0, true)
	}

	// These are two commands, since together they can outlast the rig's limit on one.
	for _, c := range []struct {
		variables string
		rows      []string
	}{
		// TestLifeOfAVM checks that its VM has the accelerator that the benchmark's table names.
		{picked, []string{"| LifeOfAVM | ok |"}},
		{"RUN=TestScreenshot", []string{"| Screenshot | ok |", "Accelerator: kvm", "| `vm_screenshot` over MCP"}},
	} {
		result := makeTestKVM("", c.variables)
		t.Logf("it printed:\n%s%s", result.Stdout, result.Stderr)
		rig.Equal(t, "its status", result.Code, 0)
		_, table, _ := strings.Cut(result.Stdout, "| Check | Result | Time |")
		rig.Contains(t, table, c.rows...)
	}
}

// copyCheckout gives the guest the programs and files that the target needs, and the compiled suites.
func copyCheckout(t *testing.T, host *rig.Home, suites []string) {
	compiled := filepath.Join(t.TempDir(), "suites")
	build := exec.CommandContext(t.Context(), filepath.Join(rig.Checkout(), "scripts/build-suites.sh"), compiled)
	build.Args = append(build.Args, suites...)
	output, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	host.Run("cp", compiled, outer+":/suites")

	for _, name := range []string{"make", "busybox"} {
		program, err := exec.LookPath(name)
		rig.Must(t, err)
		host.Run("cp", program, outer+":/usr/bin/"+name)
	}
	for _, name := range []string{"Makefile", "go.mod", "scripts"} {
		path := filepath.Join(rig.Checkout(), name)
		host.Run("cp", path, outer+":"+path)
	}
	host.Run(append([]string{"exec", outer, "-w", rig.Checkout(), "--", "mkdir", "-p"}, suites...)...)
	host.Sh(outer, "mkdir /root/.mirage/tests && ln -s ../cache /root/.mirage/tests/mirage")
}
