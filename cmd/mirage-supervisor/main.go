// Command mirage-supervisor holds one VM: its hypervisor, network, lifetime and
// logs. mirage starts it.
package main

import (
	"os"

	"github.com/mirage/mirage/pkg/supervisor"
)

func main() { os.Exit(supervisor.Main()) }
