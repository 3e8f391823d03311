package warm

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestASpareIsNotUsedAfterItsProxyHasChanged(t *testing.T) {
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"} {
		t.Setenv(name, "")
	}
	service := Service{Spawner: &spawn.Service{}}
	source := machine.Base{Bundle: vm.Bundle{Memory: &vm.Memory{}}}
	before := service.spareKey(source, store.Record{})
	service.Spawner.Proxy.HTTPS = "proxy.test"
	if service.spareKey(source, store.Record{}) == before {
		t.Error("the key is the same")
	}
}

func TestASpareIsNotUsedAfterItsPlaceholderHasChanged(t *testing.T) {
	service := Service{Home: store.Home{Dir: t.TempDir()}, Spawner: &spawn.Service{}}
	source := machine.Base{Bundle: vm.Bundle{Memory: &vm.Memory{}}}
	var record store.Record
	record.Config.Network.Secrets = []string{"TOKEN"}
	before := service.spareKey(source, record)
	_, err := secret.NewStore(service.Home).Set("TOKEN", []string{"api.test"}, []byte("value"), new("tk_{hex:20}"))
	if err != nil {
		t.Fatal(err)
	}
	if service.spareKey(source, record) == before {
		t.Error("the key is the same")
	}
}

func TestASpareIsNotUsedAfterItsAuthoritiesHaveChanged(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	path := filepath.Join(t.TempDir(), "company.der")
	service := Service{Spawner: &spawn.Service{}}
	source := machine.Base{Bundle: vm.Bundle{Memory: &vm.Memory{}}}
	without := service.spareKey(source, store.Record{})
	service.Trust = []string{path}
	unreadable := service.spareKey(source, store.Record{})
	if err := os.WriteFile(path, server.Certificate().Raw, 0o644); err != nil {
		t.Fatal(err)
	}
	if with := service.spareKey(source, store.Record{}); with == without || with == unreadable || without == unreadable {
		t.Error("two of the keys are the same")
	}
}
