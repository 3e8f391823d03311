package network

import (
	"archive/tar"
	"bufio"
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// askOverUDP sends a question until an answer comes, as a client of UDP does.
func askOverUDP(t *testing.T, address, question string) (answer string) {
	t.Helper()
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	rig.Must(t, err)
	defer conn.Close()
	rig.Eventually(t, "an answer from "+address, func() bool {
		_, _ = conn.Write([]byte(question))
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		buffer := make([]byte, 1<<16)
		size, err := conn.Read(buffer)
		answer = string(buffer[:size])
		return err == nil
	})
	return answer
}

func TestAVMWithDefaultsAndPublishedPorts(t *testing.T) {
	rig.Isolate(t, func(*rig.Namespace) {
		h := rig.New(t)
		site := t.TempDir()
		rig.Must(t, os.WriteFile(filepath.Join(site, "index.html"), []byte("hello"), 0o600))
		rig.Must(t, os.WriteFile(filepath.Join(site, "env"), []byte("\ufeffPORT=1\r\nMODE=test\r\n"), 0o600))
		made := h.Run("create", "web", "--start", "--copy-in", site+":/srv/site",
			"-u", "1000", "-w", "/srv/site", "-e", "PORT=8000", "--env-file", site+"/env", "--label", "team=web",
			"--service", "http=httpd -f -p $PORT", "-p", "9000-9002:8000-8002", "-p", "9055:9/udp")
		rig.Contains(t, made, "localhost:9001 leads to port 8001 of web", "localhost:9055 leads to port 9/udp")
		rig.Equal(t, "the defaults", h.Sh("web", "echo $MODE $(id -u) $(stat -c %u env)"), "test 1000 1000")
		rig.Contains(t, h.Run("ls", "--label", "team=web", "--state", "running", "--json"), `"team": "web"`)
		rig.Contains(t, h.Run("info", "web"), "MODE=test", "/srv/site", "team=web", "9/udp")

		wantPage := func(address string) {
			t.Helper()
			rig.Eventually(t, "the page at "+address, func() bool {
				page, _ := fetchPage(t, address)
				return page == "hello"
			})
		}
		wantPage("localhost:9000")

		// A server that listens only on the address of a network card.
		h.Run("set", "web", "-u", "")
		h.Sh("web", "ip address add 198.51.100.9/32 dev lo && httpd -p 198.51.100.9:8001")
		wantPage("localhost:9001")

		closed, err := new(net.Dialer).DialContext(t.Context(), "udp", "127.0.0.1:9055")
		rig.Must(t, err)
		defer closed.Close()
		rig.Eventually(t, "the log names the ports on which nothing listens", func() bool {
			_, _ = fetchPage(t, "localhost:9002")
			_, _ = closed.Write([]byte("anyone?"))
			log := h.Run("logs", "web", "--source", "network")
			return strings.Contains(log, `"localhost:9002:8002","error":"nothing in the guest listens`) &&
				strings.Contains(log, `"localhost:9055:9/udp","error":"nothing in the guest listens`)
		})

		h.Refused("already_exists", "create", "second", "-p", "9055:53/udp")
		left := rig.JSON[api.ForwardResult](h, "forward", "web", "--rm", "9000-9001", "9055/udp").Forwards
		rig.Equal(t, "the forwards that are left", len(left), 1)

		// The fork of a run has the server in its memory.
		run := h.Command("run", "web", "-i", "-p", "8000", "--", "cat")
		input, err := run.StdinPipe()
		rig.Must(t, err)
		messages, err := run.StderrPipe()
		rig.Must(t, err)
		rig.Must(t, run.Start())
		var address string
		for lines := bufio.NewScanner(messages); address == "" && lines.Scan(); {
			if before, found := strings.CutSuffix(lines.Text(), " leads to port 8000."); found {
				address = strings.TrimPrefix(before, "mirage: ")
			}
		}
		wantPage(address)
		rig.Must(t, input.Close())
		rig.Must(t, run.Wait())
	})
}

// echoImage has only the program in testdata/udpecho.
func echoImage(t *testing.T, config v1.Config) v1.Image {
	t.Helper()
	path := filepath.Join(t.TempDir(), "udpecho")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", path, "./testdata/udpecho")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	program, err := os.ReadFile(path)
	rig.Must(t, err)
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	rig.Must(t, files.WriteHeader(&tar.Header{Name: "udpecho", Mode: 0o755, Size: int64(len(program))}))
	_, err = files.Write(program)
	rig.Must(t, err)
	rig.Must(t, files.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	})
	rig.Must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config})
	rig.Must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	rig.Must(t, err)
	return image
}

func TestAnImagesOwnCommandServesUDP(t *testing.T) {
	rig.Isolate(t, func(*rig.Namespace) {
		h := rig.New(t)
		h.Configure("[sizes.linux]\ncpus = 1\nmemory = \"256M\"\n")
		registry := rig.StartRegistry(t)
		registry.LogIn(t, h)
		mute := registry.Publish(t, "mute", echoImage(t, v1.Config{}))
		rig.Contains(t, h.Refused("invalid_argument", "create", "echo", "--image", mute, "--service", "main"), "has none")

		// The image is still to be pulled. Its server listens on neither 127.0.0.1 nor ::1.
		config := v1.Config{Entrypoint: []string{"/udpecho", "--udp"}, Cmd: []string{"serve"}}
		h.Run("create", "echo", "--image", registry.Publish(t, "echo", echoImage(t, config)), "--start",
			"--service", "main", "-e", "ADDRESS=127.0.1.1:7", "-p", "9007:7/udp", "-p", "0.0.0.0:9008:7/udp")
		// A reply from another address than 127.0.0.2 would not reach that client.
		for _, address := range []string{"127.0.0.1:9007", "[::1]:9007", "127.0.0.2:9008"} {
			for _, datagram := range []string{"hello", "", strings.Repeat("x", 65507)} {
				rig.Equal(t, "the echo from "+address+" is whole", askOverUDP(t, address, datagram) == datagram, true)
			}
		}

		for want, args := range map[string][]string{
			`["--udp" "a b"]`: {"--args", "--", "a b"},
			`[]`:              {"--entrypoint", "/udpecho"},
			`["plain"]`:       {"--", "/udpecho", "plain"},
		} {
			printed := h.Run(append([]string{"run", "echo", "--timeout", "1m"}, args...)...)
			rig.Equal(t, "the words of "+args[0], strings.TrimSpace(printed), want)
		}
		rig.Contains(t, h.Try("run", "echo", "--timeout", "1m", "--", "serve", "now").Stderr, "add --args")
	})
}
