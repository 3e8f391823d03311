// Command mirage gives AI agents and people throw-away macOS and Linux VMs.
package main

import (
	"os"

	"github.com/mirage/mirage/pkg/front"
)

func main() { os.Exit(front.Main()) }
