// Package vmlog keeps a VM's logs within a fixed size, and reads them by a
// cursor that stays valid when they rotate.
//
// A log is SOURCE.log and at most one older part, SOURCE.log.N, where N is the
// number of bytes that were ever written before SOURCE.log began. A cursor is
// such a count.
package vmlog

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// Source is one of a VM's logs.
type Source string

// The sources.
const (
	Supervisor Source = "supervisor"
	Console    Source = "console"
	Network    Source = "network"
	// Mounts has the changes that mounts have refused.
	Mounts Source = "mounts"
	// Services has the output of all services, with a name before each line.
	Services Source = "services"
)

// Service returns the source that has the output of one service. The name must be a valid one.
func Service(name string) Source { return Source("service." + name) }

// partSize is the size at which a log rotates.
const partSize = 2 << 20

// Path returns the file that holds the newest part of a log.
func Path(dir string, source Source) string { return filepath.Join(dir, string(source)+".log") }

// olderPart returns the previous part of the log at path, and the cursor at
// which it ends.
func olderPart(path string) (older string, end int64) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		suffix, isPart := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if !isPart {
			continue
		}
		if cursor, err := strconv.ParseInt(suffix, 10, 64); err == nil && cursor > end {
			older = filepath.Join(filepath.Dir(path), entry.Name())
			end = cursor
		}
	}
	return older, end
}

// Writer appends to a log. It never fails, so that a full disk cannot stall the
// guest that writes to its console: what cannot be stored is dropped.
type Writer struct {
	path string

	mu     sync.Mutex
	file   *os.File
	size   int64
	closed bool
}

// NewWriter returns a writer that creates its file on first use.
func NewWriter(dir string, source Source) *Writer { return &Writer{path: Path(dir, source)} }

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil && w.size >= partSize {
		w.rotate()
	}
	if w.file == nil && !w.closed {
		w.open()
	}
	if w.file != nil {
		n, _ := w.file.Write(p)
		w.size += int64(n)
	}
	return len(p), nil
}

func (w *Writer) open() {
	file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	w.file = file
	w.size = 0
	if info, err := file.Stat(); err == nil {
		w.size = info.Size()
	}
}

func (w *Writer) rotate() {
	if info, err := w.file.Stat(); err == nil {
		w.size = info.Size()
	}
	older, start := olderPart(w.path)
	_ = w.file.Close()
	w.file = nil
	rotated := w.path + "." + strconv.FormatInt(start+w.size, 10)
	if err := os.Rename(w.path, rotated); err == nil && older != "" {
		_ = os.Remove(older)
	}
}

// Close ends the log. Later writes are dropped.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.file == nil {
		return nil
	}
	file := w.file
	w.file = nil
	return file.Close()
}
