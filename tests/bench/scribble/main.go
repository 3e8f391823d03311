//go:build linux

// Command scribble gives a guest data in memory, and changes it. No page of that is zero or like another.
//
//	scribble fill MIB    make that much
//	scribble change MIB  overwrite that much, once
//	scribble steady MIB  overwrite that much each second
//	scribble flood       change page after page, as fast as the guest can
//	scribble tick        print a byte every few milliseconds, which shows when the guest stands still
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"syscall"
	"time"
)

const (
	// path is on a file system in memory.
	path     = "/dev/shm/data"
	mib      = 1 << 20
	pageSize = 4096
)

func main() {
	amount := 0
	if len(os.Args) > 2 {
		var err error
		amount, err = strconv.Atoi(os.Args[2])
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := run(os.Args[1], amount); err != nil {
		log.Fatal(err)
	}
}

func run(command string, amount int) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	sizeMB := int(info.Size() / mib)
	switch command {
	case "fill":
		return write(file, 0, amount)
	case "change":
		return write(file, rand.N(sizeMB-amount), amount)
	case "steady":
		return writeSteadily(file, sizeMB, amount)
	case "flood":
		return flood(file, sizeMB)
	case "tick":
		return tick()
	default:
		return fmt.Errorf("there is no command %q", command)
	}
}

var buffer = make([]byte, mib)

// write puts new noise in count MiB of the file. The generator is xorshift, which is quick to emulate.
func write(file *os.File, first, count int) error {
	noise := rand.Uint64() | 1
	for place := first; place < first+count; place++ {
		for i := 0; i < mib; i += 8 {
			noise ^= noise << 13
			noise ^= noise >> 7
			noise ^= noise << 17
			binary.LittleEndian.PutUint64(buffer[i:], noise)
		}
		if _, err := file.WriteAt(buffer, int64(place)*mib); err != nil {
			return err
		}
	}
	return nil
}

// writeSteadily makes up for any time in which the guest was slow, so that the rate holds.
func writeSteadily(file *os.File, sizeMB, perSecond int) error {
	due := time.Now()
	for place := 0; ; place = (place + 1) % sizeMB {
		if err := write(file, place, 1); err != nil {
			return err
		}
		due = due.Add(time.Second / time.Duration(perSecond))
		time.Sleep(time.Until(due))
	}
}

func flood(file *os.File, sizeMB int) error {
	data, err := syscall.Mmap(int(file.Fd()), 0, sizeMB*mib,
		syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_POPULATE)
	if err != nil {
		return err
	}
	for lap := uint64(0); ; lap++ {
		for i := 0; i < len(data); i += pageSize {
			binary.LittleEndian.PutUint64(data[i:], lap)
		}
		if lap == 0 {
			fmt.Println("at full speed")
		}
	}
}

func tick() error {
	for {
		if _, err := os.Stdout.WriteString("."); err != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
