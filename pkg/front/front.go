// Package front is the entry point of mirage, the command line and MCP server.
package front

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/front/cli"
)

// Main runs the program and returns its exit status.
func Main() int { return cli.Main(os.Args[1:]) }
