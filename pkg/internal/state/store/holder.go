package store

import (
	"cmp"
	"context"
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

// readNote reads the first value, so the rest of a longer note before it does not matter.
func readNote(file *os.File) (note turnNote) {
	const maxNote = 4 << 10
	_ = json.NewDecoder(io.NewSectionReader(file, 0, maxNote)).Decode(&note)
	return note
}

func (n turnNote) writeTo(file *os.File) {
	_ = json.NewEncoder(io.NewOffsetWriter(file, 0)).Encode(n)
}

// holder is what an operation that waits has seen of the one that has the turn.
type holder struct {
	note turnNote
	beat time.Time
	// since is when that operation was first seen, and alive when its last heartbeat was.
	since, alive time.Time
}

func (h *holder) look(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	if note := readNote(file); h.since.IsZero() || !note.Began.Equal(h.note.Began) {
		h.note, h.since, h.alive = note, time.Now(), time.Now()
	}
	if info, err := file.Stat(); err == nil && !info.ModTime().Equal(h.beat) {
		h.beat, h.alive = info.ModTime(), time.Now()
	}
}

// operation is empty if there was no wait.
func (h *holder) operation() string {
	if h.since.IsZero() {
		return ""
	}
	return cmp.Or(h.note.Operation, "another operation")
}

// overdue returns an error once there is no point in waiting.
func (h *holder) overdue(name string) error {
	const force = "`mirage stop --force %[1]s` (vm_stop with force) does not wait."
	switch {
	case h.since.IsZero():
		return nil
	case time.Since(h.alive) > frozenAfter:
		return errdefs.New(api.CodeTimeout, "%s is busy with %s, whose process %d does not run", name, h.operation(), h.note.PID).
			WithHint("Let that process carry on with `kill -CONT %[2]d`, or end it. "+force, name, h.note.PID)
	case time.Since(h.since) > longestWait:
		return errdefs.New(api.CodeTimeout, "%s has been busy with %s for more than %s", name, h.operation(), longestWait).
			WithHint("Call again when that has finished. "+force, name)
	}
	return nil
}

func (h *holder) interrupted(ctx context.Context, name string) error {
	code := errdefs.From(context.Cause(ctx)).Code
	return errdefs.New(code, "this call was ended while it waited for %s on %s", h.operation(), name).
		WithHint("It changed nothing. Call again when that has finished.")
}
