package machine

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/state/store"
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

func TestASpareIsNotUsedAfterItsPlaceholderHasChanged(t *testing.T) {
	host := Host{Home: store.Home{Dir: t.TempDir()}}
	source := origin{bundle: vm.Bundle{Memory: &vm.Memory{}}}
	var record store.Record
	record.Config.Network.Secrets = []string{"TOKEN"}
	before := host.spareKey(source, record)
	_, err := secret.NewStore(host.Home).Set("TOKEN", []string{"api.test"}, []byte("value"), new("tk_{hex:20}"))
	if err != nil {
		t.Fatal(err)
	}
	if host.spareKey(source, record) == before {
		t.Error("the key is the same")
	}
}
