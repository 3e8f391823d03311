//go:build linux

// Command bareinit is the least that a guest can be and still run a command: the
// baseline of the benchmarks. For each byte on its serial port it runs
// `sh -c true` and sends the byte back. For the bytes < and > it takes or gives
// 256 MiB instead of running anything.
package main

import (
	"io"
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
		switch b[0] {
		case '<':
			move(func(chunk []byte) (int, error) { return io.ReadFull(port, chunk) })
		case '>':
			move(port.Write)
		default:
			check(exec.Command("/sh", "-c", "true").Run()) //nolint:noctx // nothing can cancel it
		}
		_, err = port.Write(b)
		check(err)
	}
}

func move(transfer func([]byte) (int, error)) {
	chunk := make([]byte, 1<<20)
	for range 256 {
		_, err := transfer(chunk)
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
