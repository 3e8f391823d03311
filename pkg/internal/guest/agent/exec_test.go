package agent_test

import (
	"bytes"
	"testing"

	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/guest/client"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
)

func TestExec(t *testing.T) {
	var out bytes.Buffer
	exit, err := agenttest.Start(t).Exec(t.Context(), wire.Exec{Command: "cat; exit 7"}, client.Stdio{Stdin: bytes.NewBufferString("hi"), Stdout: &out})
	if err != nil || exit.Code != 7 || out.String() != "hi" {
		t.Fatalf("got %+v, %v, %q", exit, err, &out)
	}
}
