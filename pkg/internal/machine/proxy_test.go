package machine

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestASpareIsNotUsedAfterItsProxyHasChanged(t *testing.T) {
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"} {
		t.Setenv(name, "")
	}
	var host Host
	source := origin{bundle: vm.Bundle{Memory: &vm.Memory{}}}
	before := host.spareKey(source, store.Record{})
	host.Settings.Proxy.HTTPS = "proxy.test"
	if host.spareKey(source, store.Record{}) == before {
		t.Error("the key is the same")
	}
}
