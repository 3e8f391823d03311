//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

const (
	downloadMB = 256
	// download asks again when it has everything, which stops the server's clock.
	download = "wget -q -O /dev/null http://203.0.113.1/data http://203.0.113.1/done"
)

// isolated runs a benchmark in a network namespace, and reports its rows here.
func isolated(t *testing.T, measure func()) {
	const mark = "rows: "
	output := rig.Isolate(t, func(*rig.Namespace) {
		measure()
		encoded, err := json.Marshal(rows)
		rig.Must(t, err)
		fmt.Println(mark + string(encoded))
	})
	for line := range strings.Lines(output) {
		if encoded, ok := strings.CutPrefix(line, mark); ok {
			var measured []row
			rig.Must(t, json.Unmarshal([]byte(encoded), &measured))
			rows = append(rows, measured...)
		}
	}
}

func TestNetwork(t *testing.T) {
	isolated(t, func() {
		h := rig.New(t)
		h.Run("create", "download", "--net", "public", "--start")
		bare, downloads := newBareGuest(t, h), serveDownloads(t)
		initrd := newDownloadingInitrd(t, h, bare)
		var user, ours samples
		for range 5 {
			guest := bareGuest{t, bare.kernel, initrd, bare.ram, bare.state}.start("memory-backend-ram",
				"-netdev", "user,id=net", "-device", "virtio-net-pci,netdev=net,romfile=")
			user = append(user, <-downloads)
			guest.end()
			h.Sh("download", download)
			ours = append(ours, <-downloads)
		}
		h.Run("rm", "--force", "--purge", "download")
		speed := func(s samples) string { return fmt.Sprintf("%.0f MiB/s", downloadMB/s.median().Seconds()) }
		report(t, row{
			Measure:  "Download by `wget` in a guest",
			Figure:   speed(ours),
			Baseline: "QEMU's user networking = " + speed(user),
			Target:   "≥ the baseline",
			Met:      ours.median() <= user.median(),
		})

		bare.save()
		var r, offline, online samples
		for range 21 {
			guest, took := bare.restore()
			guest.end()
			r = append(r, took)
			offline = append(offline, timed(func() { h.Run("run", "--net", "none", "--", "true") }))
			h.AwaitQuiet() // an exiting QEMU would slow the next sample
			online = append(online, timed(func() { h.Run("run", "--net", "public", "--", "true") }))
			h.AwaitQuiet()
		}
		within(t, "`mirage run --net public -- true`, warm", online, "R", r, 1.35, "1.35 R")
		report(t, row{
			Measure:  "The same, against no network",
			Figure:   online.String(),
			Baseline: "`--net none` = " + milliseconds(offline.median()),
		})
	})
}

// serveDownloads yields the time of each download.
func serveDownloads(t *testing.T) <-chan time.Duration {
	began, took := make(chan time.Time, 1), make(chan time.Duration, 1)
	routes := http.NewServeMux()
	routes.HandleFunc("/data", func(w http.ResponseWriter, _ *http.Request) {
		began <- time.Now()
		w.Header().Set("Content-Length", strconv.Itoa(downloadMB<<20))
		megabyte := make([]byte, 1<<20)
		for range downloadMB {
			if _, err := w.Write(megabyte); err != nil {
				t.Errorf("a download broke off: %v", err)
				return
			}
		}
	})
	routes.HandleFunc("/done", func(http.ResponseWriter, *http.Request) { took <- time.Since(<-began) })
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "203.0.113.1:80")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go http.Serve(listener, routes) //nolint:errcheck // ends with its listener
	return took
}

// newDownloadingInitrd has Mirage's modules and busybox, and only downloads.
func newDownloadingInitrd(t *testing.T, h *rig.Home, bare bareGuest) string {
	var boot struct{ Files struct{ Initrd string } }
	record, err := os.ReadFile(h.Path("boot/amd64/bundle.json"))
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal(record, &boot))

	root := t.TempDir()
	rig.Must(t, os.WriteFile(root+"/init", []byte(`#!/sh
		mkdir /dev /proc; mount -t devtmpfs dev /dev; mount -t proc proc /proc
		for module in $(cat /modules/order); do insmod /modules/$module; done
		ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.2.2
		`+download+"; sleep 1000\n"), 0o755))
	script := exec.CommandContext(t.Context(), "sh", "-ec", `
		cd "$1"; cpio -id --quiet 'modules/*' < "$2"; cpio -i --quiet sh < "$3"
		mkdir bin; for applet in mkdir mount cat insmod ip wget sleep; do ln -s /sh bin/$applet; done
		find . | cpio -o -H newc --quiet > "$1.cpio"`, "sh", root, h.Path("boot/amd64", boot.Files.Initrd), bare.initrd)
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return root + ".cpio"
}
