//go:build linux

// Probe is the program that package ramproof runs in a guest and on that guest's host, which can be a guest too.
//
//	probe work ADDRESS      in the guest: keep it busy with data that checks itself
//	probe echo ADDRESS      on the host: be the other end of the guest's network traffic
//	probe compare A B       on the host: print how two snapshots' memories differ, as JSON
//	probe compare-image A B the same for a snapshot and a flat image
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/mirage/mirage/tests/rig/savedram"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(command string, args []string) error {
	switch command {
	case "work":
		return work(args[0])
	case "echo":
		return echo(args[0])
	case "compare":
		return printDifference(args[0], args[1], compareWithSnapshot)
	case "compare-image":
		return printDifference(args[0], args[1], compareWithImage)
	default:
		return fmt.Errorf("there is no command %q", command)
	}
}

// echo serves until its input ends.
func echo(address string) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				log.Fatal(err)
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

type comparison func(memory *savedram.Memory, path string) (savedram.Difference, error)

func printDifference(snapshot, other string, compare comparison) error {
	memory, err := savedram.Open(snapshot)
	if err != nil {
		return err
	}
	defer memory.Close()
	difference, err := compare(memory, other)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(difference)
}

func compareWithSnapshot(memory *savedram.Memory, dir string) (savedram.Difference, error) {
	other, err := savedram.Open(dir)
	if err != nil {
		return savedram.Difference{}, err
	}
	defer other.Close()
	return savedram.Compare(memory, other)
}

func compareWithImage(memory *savedram.Memory, path string) (savedram.Difference, error) {
	image, err := os.Open(path)
	if err != nil {
		return savedram.Difference{}, err
	}
	defer image.Close()
	return savedram.CompareImage(memory, image)
}
