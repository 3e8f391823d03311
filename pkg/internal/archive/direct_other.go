//go:build !linux

package archive

import (
	"io"
	"os"
)

func uncached(file *os.File) io.Reader { return file }
