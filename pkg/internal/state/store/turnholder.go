package store

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// turnNote is the content of a turn's lock file. It only serves messages, so a process is
// never signalled by its PID.
type turnNote struct {
	Operation string    `json:"operation"`
	PID       int       `json:"pid"`
	Began     time.Time `json:"began"`
	// OvertakenBy is the forced operation that has taken the turn.
	OvertakenBy string `json:"overtaken_by,omitempty"`
}

// readNote reads only the first JSON value, because a note is written over a longer one
// without truncating the file.
func readNote(file *os.File) (note turnNote) {
	const maxNote = 4 << 10
	_ = json.NewDecoder(io.NewSectionReader(file, 0, maxNote)).Decode(&note)
	return note
}

func (n turnNote) writeTo(file *os.File) {
	_ = json.NewEncoder(io.NewOffsetWriter(file, 0)).Encode(n)
}

// turnHolder is what an operation that waits has seen of the one that has the turn.
type turnHolder struct {
	note turnNote
	// modTime is the time of the lock's file, which each heartbeat changes.
	modTime time.Time
	// firstSeen is zero if there has been no wait.
	firstSeen time.Time
	// lastAlive is when a heartbeat was last noticed, by this process's clock.
	lastAlive time.Time
}

// observe looks at the lock's file once more.
func (h *turnHolder) observe(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	note := readNote(file)
	if h.firstSeen.IsZero() || !note.Began.Equal(h.note.Began) {
		h.note = note
		h.firstSeen = time.Now()
		h.lastAlive = time.Now()
	}
	if info, err := file.Stat(); err == nil && !info.ModTime().Equal(h.modTime) {
		h.modTime = info.ModTime()
		h.lastAlive = time.Now()
	}
}

// operation is empty if there has been no wait.
func (h *turnHolder) operation() string {
	if h.firstSeen.IsZero() {
		return ""
	}
	return cmp.Or(h.note.Operation, "another operation")
}

// checkWorthWaiting returns an error once the holder is frozen, or has taken too long.
func (h *turnHolder) checkWorthWaiting(vmName string) error {
	const forceHint = "`mirage stop --force %[1]s` (vm_stop with force) does not wait."
	switch {
	case h.firstSeen.IsZero():
		return nil
	case time.Since(h.lastAlive) > heartbeatTimeout:
		return errdefs.New(api.CodeTimeout, "%s is busy with %s, whose process %d does not run",
			vmName, h.operation(), h.note.PID).
			WithHint("Let that process carry on with `kill -CONT %[2]d`, or end it. "+forceHint, vmName, h.note.PID)
	case time.Since(h.firstSeen) > turnTimeout:
		return errdefs.New(api.CodeTimeout, "%s has been busy with %s for more than %s",
			vmName, h.operation(), turnTimeout).
			WithHint("Call again when that has finished. "+forceHint, vmName)
	}
	return nil
}

// interruptedError is for a wait whose context has ended with cause.
func (h *turnHolder) interruptedError(cause error, vmName string) error {
	code := errdefs.From(cause).Code
	return errdefs.New(code, "this call was ended while it waited for %s on %s", h.operation(), vmName).
		WithHint("It changed nothing. Call again when that has finished.")
}
