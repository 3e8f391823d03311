package op

import (
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestAPlaceElsewhereIsNoHostPath(t *testing.T) {
	client := Client{Dir: t.TempDir()}
	for _, name := range []string{"python:slim.tar", "made-by-mistake:"} {
		if err := os.Mkdir(client.Dir+"/"+name, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for path := range strings.FieldsSeq(`other-vm:/tmp/f vm: vm:f vm:~/f vm2:. vm@ready:/f me@a.test:f https://a.test/f
		vm1:2.txt web2:2024.log C:\Users made-by-mistake: made-by-mistake:/f`) {
		err := client.CheckHostPath(path, nil)
		if !errdefs.Is(err, api.CodeInvalidArgument) || !strings.Contains(errdefs.From(err).Hint, `"./`) {
			t.Errorf("%s: got %v", path, err)
		}
	}
	const hostPaths = "./other-vm:/tmp/f /tmp/a:b d/a:b ~/a:b :a backup-12:30.mirage python:slim.tar"
	for path := range strings.FieldsSeq(hostPaths) {
		if err := client.CheckHostPath(path, nil); err != nil {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
