package buildfiles

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"time"
)

// A kept download is one file, so that any can be deleted at any time. It has the content, a
// downloadRecord as JSON, and the length of that in four bytes. Its mtime is that of its last use.
const (
	recordLengthSize = 4
	maxRecordSize    = 1 << 20
)

// downloadRecord describes a download. It has no URL, as that may hold credentials.
type downloadRecord struct {
	Size int64  `json:"size"`
	Sum  []byte `json:"sha256"`
	// ETag and LastModified are the server's headers.
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"last_modified,omitempty"`
	// Resource and Query are hashes of the URL that answered, after any redirects: of the part
	// before its query, and of that query.
	Resource string `json:"resource"`
	Query    string `json:"query"`
}

// download is an open kept download.
type download struct {
	downloadRecord
	// name is the one that the file gets in a folder, and path is where it is kept.
	name, path string
	file       *os.File
}

// modTime is the start of 1970 if the server gave none, as with Docker.
func (r *downloadRecord) modTime() time.Time {
	modified, err := http.ParseTime(r.LastModified)
	if err != nil {
		return time.Unix(0, 0)
	}
	return modified
}

// appendTo writes the record after the content.
func (r *downloadRecord) appendTo(file io.Writer) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = file.Write(binary.BigEndian.AppendUint32(encoded, uint32(len(encoded))))
	return err
}

// openKept returns nil if the download is missing or damaged.
func openKept(path string) *download {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	record, isWhole := readRecord(file)
	if !isWhole {
		_ = file.Close()
		return nil
	}
	now := time.Now()
	_ = os.Chtimes(path, now, now) // At worst, it is pruned early.
	return &download{downloadRecord: record, path: path, file: file}
}

func readRecord(file *os.File) (record downloadRecord, isWhole bool) {
	end, err := file.Seek(-recordLengthSize, io.SeekEnd)
	if err != nil {
		return record, false
	}
	var length uint32
	if err := binary.Read(file, binary.BigEndian, &length); err != nil || length > maxRecordSize {
		return record, false
	}
	encoded := make([]byte, length)
	start := end - int64(length)
	if _, err := file.ReadAt(encoded, start); err != nil {
		return record, false
	}
	err = json.Unmarshal(encoded, &record)
	return record, err == nil && record.Size == start && len(record.Sum) == sha256.Size
}
