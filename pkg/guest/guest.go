// Package guest is the entry point of mirage-guest.
package guest

import (
	"fmt"
	"os"
)

// Main runs the program with the arguments of os.Args, and returns its exit code.
func Main(args []string) int {
	if err := run(args); err != nil {
		fmt.Fprintln(os.Stderr, "mirage-guest:", err)
		return 1
	}
	return 0
}
