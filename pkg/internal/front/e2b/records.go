package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// format is that of the records of sandboxes and snapshots.
const format = 1

// sandbox is what the protocol needs beside the VM's own record.
type sandbox struct {
	Format int `json:"format"`
	// ID is a secret, since it is all that the address of a port holds. So the VM's name, which
	// other callers may see, has only its start.
	ID string `json:"id"`
	VM string `json:"vm"`
	// Client is the owner, with the token that last made or connected to the sandbox.
	Client      op.Client `json:"client"`
	AccessToken string    `json:"access_token"`
	// TrafficToken is empty unless the ports need it.
	TrafficToken string `json:"traffic_token,omitempty"`

	Template   string            `json:"template"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Network    network           `json:"network,omitzero"`
	OnTimeout  api.LeaseEnd      `json:"on_timeout"`
	AutoResume bool              `json:"auto_resume,omitempty"`
	// TimeoutS is the lease that it last got.
	TimeoutS int       `json:"timeout_s"`
	Started  time.Time `json:"started"`
	// EndAt is when it stops running, or did. Until then, its requests need not ask the engine first.
	EndAt time.Time `json:"end_at"`
}

// snapshot names the VM that holds a snapshot.
type snapshot struct {
	Format int `json:"format"`
	// ID is the name that its owner gave it, or else that of the VM.
	ID        string    `json:"id"`
	VM        string    `json:"vm"`
	Client    op.Client `json:"client"`
	SandboxID string    `json:"sandbox_id"`
	Created   time.Time `json:"created"`
}

const (
	idLength = 32
	// shownLength is how much of an id is in its VM's name.
	shownLength = 10
	vmPrefix    = "e2b-"
)

// newID returns lower-case letters and digits, which fit in a host name.
func newID() string { return strings.ToLower(rand.Text() + rand.Text())[:idLength] }

// repeatableID returns the same id whenever the holder of a token repeats a request with one key.
func repeatableID(token, idempotencyKey string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(idempotencyKey))
	return strings.ToLower(base32.StdEncoding.EncodeToString(mac.Sum(nil)))[:idLength]
}

// folder holds records. Each is a file, so that they outlast the server and several can share them.
type folder[Record any] string

// path hashes the key, which comes from a request.
func (f folder[Record]) path(key string) string {
	return filepath.Join(string(f), bearer.Hash(key)+".json")
}

func (f folder[Record]) read(key string) (record Record, found bool, err error) {
	record, err = hostfs.ReadJSON[Record](f.path(key), format)
	if errors.Is(err, fs.ErrNotExist) {
		return record, false, nil
	}
	return record, err == nil, err
}

func (f folder[Record]) write(key string, record Record) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	return hostfs.WriteJSON(f.path(key), record)
}

// update changes a record, unless it has gone. Two updates never undo each other.
func (f folder[Record]) update(ctx context.Context, key string, change func(*Record)) error {
	lock, err := hostfs.LockDir(ctx, string(f))
	if err != nil {
		return err
	}
	defer lock.Close()
	record, found, err := f.read(key)
	if !found {
		return err
	}
	change(&record)
	return hostfs.RewriteJSON(f.path(key), record)
}

// remove ignores a failure, since a record whose VM has gone counts for nothing.
func (f folder[Record]) remove(key string) { _ = os.Remove(f.path(key)) }

// all leaves out a record that it cannot read. A request for that one gets the error.
func (f folder[Record]) all() []Record {
	files, _ := os.ReadDir(string(f)) // the folder comes with the first record
	var records []Record
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".json" {
			continue
		}
		record, err := hostfs.ReadJSON[Record](filepath.Join(string(f), file.Name()), format)
		if err == nil {
			records = append(records, record)
		}
	}
	return records
}
