package build

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestTheOfferedShellHasTheNetworkOfTheBuild(t *testing.T) {
	limited := vm.Network{Mode: api.NetAllowlist, Allow: []string{"*.a.test:443"}}
	rig.Equal(t, "flags", networkFlags(limited), " --net allowlist --allow '*.a.test:443'")
	rig.Equal(t, "flags", networkFlags(vm.Network{Mode: api.NetPublic}), "")
}

func TestAFailureNamesWhatTheBuildLacks(t *testing.T) {
	causes := func(mode api.NetworkMode, output string) string {
		b := &build{log: &stepLog{tail: []string{output}}}
		b.Machine.Network.Mode = mode
		return strings.Join(b.causesOf(commandError{}), " ")
	}
	rig.Contains(t, causes(api.NetNone, "curl: (6) Could not resolve host"), "--net public")
	rig.Contains(t, causes(api.NetNone, "write /go/a: no space left on device"), "--disk-size")
	rig.Equal(t, "with a network", causes(api.NetPublic, "curl: (6) Could not resolve host"), "")
	rig.Equal(t, "of another fault", causes(api.NetNone, "syntax error"), "")
}

func TestAFailureNamesTheSecretsThatAStepWentWithout(t *testing.T) {
	in := newRunInputs()
	rig.Contains(t, strings.Join(in.build.secretsLacking(&in.run), " "), `"npm-token"`)
	in.build.Machine.Network.Secrets = []string{"NPM_TOKEN"}
	rig.Equal(t, "once it is given", len(in.build.secretsLacking(&in.run)), 0)
}
