package rest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

const clients = 200

// Half of the clients share one token, and so its limits.
func TestManyClientsAtOnce(t *testing.T) {
	tokenOf := func(i int) string { return fmt.Sprint("client", min(i, clients/2)) }
	var tokens strings.Builder
	for i := range clients/2 + 1 {
		tokens.WriteString(tokenSetting(tokenOf(i), "default"))
	}
	s := serve(t, nil, tokens.String())
	s.startVM()
	var running sync.WaitGroup
	for i := range clients {
		running.Go(func() {
			if err := s.as(tokenOf(i)).work(i); err != nil {
				t.Errorf("client %d: %v", i, err)
			}
		})
	}
	running.Wait()
	s.awaitIdle()
}

// work is what one of many clients does. Each kind of route gets a share of them.
func (s served) work(i int) error {
	word := fmt.Sprint("word", i)
	command := fmt.Sprintf(`{"name":"dev","command":"printf %s"}`, word)
	file := "/v1/vms/dev/files?path=/" + word
	switch i % 3 {
	case 0:
		return s.check(s.post("vm_exec", command), `"stdout":"`+word+`"`)
	case 1:
		line := string(op.Encode(api.StreamOutput{Stdout: []byte(word)}))
		return s.check(s.post("vm_exec", command, "Accept", api.StreamType), line)
	default:
		return errors.Join(
			s.check(s.request(http.MethodPut, file, strings.NewReader(word)), word),
			s.check(s.request(http.MethodGet, file, nil), word))
	}
}

func (s served) check(r *http.Request, text string) error {
	got, err := s.try(r)
	if err == nil && (got.status != http.StatusOK || !strings.Contains(got.body, text)) {
		return fmt.Errorf("%s answered %d: %s", r.URL.Path, got.status, got.body)
	}
	return err
}

func TestAClientThatGoesLeavesNoVM(t *testing.T) {
	s := serve(t, func(options *Options) { options.Heartbeat = 20 * time.Millisecond }, "")
	startRun := func(s served, headers, command string) net.Conn {
		body := fmt.Sprintf(`{"cold":true,"command":%q}`+"\n", command)
		if !strings.Contains(headers, "Content-Length") {
			headers += fmt.Sprint("\r\nContent-Length: ", len(body))
		}
		return s.dial(http.MethodPost, "/v1/vm_run", headers, body)
	}
	awaitOutput := func(t *testing.T, conn net.Conn) {
		for lines := bufio.NewScanner(conn); !strings.Contains(lines.Text(), `"stdout"`); {
			rig.Equal(t, "more comes", lines.Scan(), true)
		}
	}
	t.Run("plain", func(t *testing.T) {
		s := s.in(t)
		conn := startRun(s, "Accept: */*", "sleep 1000")
		rig.Eventually(t, "the VM is there", func() bool { return s.runningVMs() > 0 })
		rig.Must(t, conn.Close())
		s.awaitIdle()
	})
	t.Run("streamed", func(t *testing.T) {
		s := s.in(t)
		conn := startRun(s, "Accept: "+api.StreamType, "echo; sleep 1000")
		awaitOutput(t, conn)
		rig.Must(t, conn.Close())
		s.awaitIdle()
	})
	t.Run("after it has stopped reading, which holds up nobody", func(t *testing.T) {
		s := s.in(t)
		conn := startRun(s, "Accept: "+api.StreamType, "cat /dev/zero")
		awaitOutput(t, conn)
		const other = `{"cold":true,"command":"head -c 8000000 /dev/zero"}`
		s.expect(s.post("vm_run", other, "Accept", api.StreamType), http.StatusOK, `"exit_code":0`)
		rig.Must(t, conn.Close())
		s.awaitIdle()
	})
	t.Run("behind input that the command never reads", func(t *testing.T) {
		s := s.in(t)
		conn := startRun(s, "Content-Length: 9000000000\r\nContent-Type: "+api.StreamType, "echo; sleep 1000")
		awaitOutput(t, conn)
		line := append(op.Encode(api.StreamInput{Stdin: make([]byte, 100_000)}), '\n')
		for err := error(nil); !errors.Is(err, os.ErrDeadlineExceeded); {
			rig.Must(t, err)
			rig.Must(t, conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
			_, err = conn.Write(line)
		}
		rig.Must(t, conn.Close())
		s.awaitIdle()
	})
}

func TestAStalledClientHoldsUpNoChangeOfItsVM(t *testing.T) {
	s := serve(t, nil, "")
	s.startVM()
	s.openStream("vm_exec", `{"name":"dev","command":"cat /dev/zero"}`).awaitStdout("\x00")
	// By the end of this, the buffers of the first are full.
	const other = `{"name":"dev","command":"head -c 8000000 /dev/zero"}`
	s.expect(s.post("vm_exec", other, "Accept", api.StreamType), http.StatusOK, `"exit_code":0`)
	for _, tool := range []string{"vm_snapshot", "vm_stop", "vm_start"} {
		s.call(tool, `{"name":"dev"}`, http.StatusOK)
	}
}

func TestStreamsTakeNoTurnFromCalls(t *testing.T) {
	s := serve(t, func(options *Options) { options.Load.Running = 1 }, "")
	s.startVM()
	s.openStream("vm_exec", `{"name":"dev","command":"cat"}`)
	upload := s.dial(http.MethodPut, "/v1/vms/dev/files?path=/a", "Content-Length: 9\r\nExpect: 100-continue", "")
	// The server says to continue when the call first reads.
	_, err := io.ReadFull(upload, make([]byte, len("HTTP/1.1 100")))
	rig.Must(t, err)
	s.call("vm_list", "", http.StatusOK)
}
