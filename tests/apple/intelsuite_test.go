//go:build linux && soak

package apple

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

// The suite in tests/mac otherwise runs only on a Mac, where a mistake in it would
// pass for one in Mirage.
func TestTheIntelRunnersSuite(t *testing.T) {
	bin := macBin(t)
	m := newMac(t, bin)
	m.becomeIntel()
	program := filepath.Join(t.TempDir(), "mirage")
	script := fmt.Sprintf("#!/bin/sh\n%s='%s' HOME='%s' exec '%s/mirage' \"$@\"\n",
		framework.Env, m.Mac, t.TempDir(), bin)
	must(t, os.WriteFile(program, []byte(script), 0o700))
	t.Setenv("MIRAGE_TEST_PROGRAM", program)
	t.Log(succeed(t, "go", "test", "-v", "-count=1", "-tags", "mac", "./tests/mac"))
	t.Log(succeed(t, standIn("go.sh"), "test", "-v", "-count=1", "-tags", "vzstub,soak",
		"-run", "TestConformanceOnIntel", "./pkg/internal/supervisor/hypervisor/vz"))
}
