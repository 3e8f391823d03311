// Command mirage-guest runs inside a VM and answers Mirage's calls. It is the
// init of guests built from images, and a service in all others.
//
// The runtime need not watch for a container's processor limits in a VM.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
package main

import (
	"os"

	"github.com/mirage/mirage/pkg/guest"
)

func main() {
	os.Exit(guest.Main(os.Args))
}
