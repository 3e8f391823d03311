package buildfiles

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// contentSum is the SHA-256 of a file's content.
type contentSum [sha256.Size]byte

// fingerprint has a file's device, inode, size, mtime and ctime. Every write changes it, unless
// that falls into the same tick of the file system's clock as the one before.
type fingerprint [5 * 8]byte

func fingerprintOf(stat *unix.Stat_t) fingerprint {
	var key fingerprint
	//nolint:unconvert // Dev is narrower on macOS.
	fields := [...]uint64{
		uint64(stat.Dev), stat.Ino, uint64(stat.Size), uint64(stat.Mtim.Nano()), uint64(stat.Ctim.Nano()),
	}
	for i, field := range fields {
		binary.BigEndian.PutUint64(key[8*i:], field)
	}
	return key
}

// isSettled reports whether any write after now would give a file another fingerprint.
func isSettled(stat *unix.Stat_t, now time.Time) bool {
	const (
		fineTick = 100 * time.Millisecond
		// coarseTick is more than that of FAT, which counts in two seconds.
		coarseTick = 3 * time.Second
	)
	for _, stamp := range [...]unix.Timespec{stat.Mtim, stat.Ctim} {
		tick := fineTick
		if stamp.Nsec == 0 {
			tick = coarseTick
		}
		if now.Sub(time.Unix(stamp.Unix())) < tick {
			return false
		}
	}
	return true
}

// The cache's file is the header, a fingerprint and a sum for each file, and a CRC-32 of all that.
const (
	digestCacheHeader = "mirage digests 1\n"
	digestRecordSize  = len(fingerprint{}) + len(contentSum{})
	// maxUnusedDigests is how many records stay although this build did not ask for them.
	// Another target or Dockerfile may.
	maxUnusedDigests = 20_000
)

// digestCache knows the sums of files that have not changed since they were read.
type digestCache struct {
	file string

	mu           sync.Mutex
	used, unused map[fingerprint]contentSum
	isChanged    bool
}

// loadDigestCache takes a file that is missing or damaged for an empty one.
func loadDigestCache(file string) *digestCache {
	var records []byte
	data, _ := os.ReadFile(file)
	end := len(data) - crc32.Size
	if end >= len(digestCacheHeader) && strings.HasPrefix(string(data[:end]), digestCacheHeader) &&
		binary.BigEndian.Uint32(data[end:]) == crc32.ChecksumIEEE(data[:end]) {
		records = data[len(digestCacheHeader):end]
	}
	cache := &digestCache{
		file:   file,
		used:   map[fingerprint]contentSum{},
		unused: make(map[fingerprint]contentSum, len(records)/digestRecordSize),
	}
	for ; len(records) >= digestRecordSize; records = records[digestRecordSize:] {
		cache.unused[fingerprint(records)] = contentSum(records[len(fingerprint{}):])
	}
	return cache
}

func (c *digestCache) find(key fingerprint) (contentSum, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sum, found := c.unused[key]; found {
		delete(c.unused, key)
		c.used[key] = sum
	}
	sum, found := c.used[key]
	return sum, found
}

func (c *digestCache) add(key fingerprint, sum contentSum) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used[key] = sum
	c.isChanged = true
}

// forget drops a record that has turned out to be wrong.
func (c *digestCache) forget(key fingerprint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.used, key)
	c.isChanged = true
}

func (c *digestCache) save() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.file == "" || !c.isChanged {
		return nil
	}
	c.isChanged = false
	data := []byte(digestCacheHeader)
	for key, sum := range c.used {
		data = append(append(data, key[:]...), sum[:]...)
	}
	limit := len(data) + maxUnusedDigests*digestRecordSize
	for key, sum := range c.unused {
		if len(data) == limit {
			break
		}
		data = append(append(data, key[:]...), sum[:]...)
	}
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	if err := os.MkdirAll(filepath.Dir(c.file), 0o700); err != nil {
		return err
	}
	return hostfs.WriteFile(c.file, data)
}
