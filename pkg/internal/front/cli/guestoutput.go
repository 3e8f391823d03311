package cli

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
)

// guestOutput passes on what a guest prints, and keeps Mirage's own words off a
// line that the guest left unfinished.
type guestOutput struct{ midLine atomic.Bool }

func (g *guestOutput) writers() (stdout, stderr io.Writer) {
	stdout = os.Stdout
	stderr = lineWatcher{os.Stderr, &g.midLine}
	if sameFile(os.Stdout, os.Stderr) {
		stdout = lineWatcher{os.Stdout, &g.midLine}
	}
	return stdout, stderr
}

func (g *guestOutput) endLine() {
	if g.midLine.Swap(false) {
		fmt.Fprintln(os.Stderr)
	}
}

type lineWatcher struct {
	file    *os.File
	midLine *atomic.Bool
}

func (w lineWatcher) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.midLine.Store(p[len(p)-1] != '\n')
	}
	return w.file.Write(p)
}

func sameFile(a, b *os.File) bool {
	first, _ := a.Stat()
	second, _ := b.Stat()
	return os.SameFile(first, second)
}
