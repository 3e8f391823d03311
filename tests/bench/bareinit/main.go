//go:build linux

// Command bareinit is the least that a guest can be and still run a command: the
// baseline of the benchmarks. For each byte on its serial port it runs
// `sh -c true` and sends the byte back.
package main

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	check(unix.Mount("dev", "/dev", "devtmpfs", 0, ""))
	order, err := os.ReadFile("/modules/order")
	check(err)
	for name := range strings.FieldsSeq(string(order)) {
		module, err := os.Open("/modules/" + name)
		check(err)
		check(unix.FinitModule(int(module.Fd()), "", 0))
	}
	port := openPort()
	_, err = port.Write([]byte{0})
	check(err)
	for b := make([]byte, 1); ; {
		if _, err := port.Read(b); err != nil {
			time.Sleep(time.Millisecond) // no host is connected
			continue
		}
		check(exec.Command("/sh", "-c", "true").Run()) //nolint:noctx // nothing can cancel it
		_, err = port.Write(b)
		check(err)
	}
}

func openPort() *os.File {
	for ; ; time.Sleep(time.Millisecond) {
		if paths, _ := filepath.Glob("/dev/vport*"); len(paths) > 0 {
			if port, err := os.OpenFile(paths[0], os.O_RDWR, 0); err == nil {
				return port
			}
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
