package op

import (
	"encoding/json"
	"testing"

	"github.com/mirage/mirage/pkg/api"
)

func TestHostPathsAreNoticed(t *testing.T) {
	contents := ContentsOf[api.CreateArgs]()
	for args, want := range map[string]bool{
		`{"name":"a","image":"/a"}`:    false,
		`{"disk":"","mounts":[]}`:      false,
		`{"iso":null,"ipsw":"latest"}`: false,
		`[]`:                           false,
		`{"disk":"a.qcow2"}`:           true,
		`{"iso":"latest"}`:             true,
		`{"ipsw":"a.ipsw"}`:            true,
		`{"mounts":[".:/work"]}`:       true,

		`{"volumes":null}`:                    false,
		`{"volumes":["data:/d","/work/x"]}`:   false,
		`{"volumes":["data:/d","~/x:/x:ro"]}`: true,
		`{"volumes":".:/work"}`:               true,
	} {
		if got := contents.NamesHostPath(json.RawMessage(args)); got != want {
			t.Errorf("%s: got %t", args, got)
		}
	}
	if ContentsOf[api.RunArgs]().NamesHostPath(json.RawMessage(`{"copy_in":[".:/src"]}`)) {
		t.Error("a run's copies are the front's")
	}
}
