package folderwatch

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	maxWatches = 65536
	// smallestUserLimit is the least that the kernel gives a user by default.
	smallestUserLimit = 8192
	// retryAfter is how long no watch is asked for, once other programs have used up the user's.
	retryAfter = 10 * time.Second
)

// processBudget is shared by all watchers of the process. The second file has a container's limit.
var processBudget = sync.OnceValue(func() *budget {
	return &budget{free: share("/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches")}
})

// share is a quarter of the lowest limit in the files, so that the user's editors keep their watches.
func share(limitFiles ...string) int {
	watches, found := maxWatches, false
	for _, file := range limitFiles {
		text, err := os.ReadFile(file)
		if err != nil {
			continue
		}
		limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			continue
		}
		watches, found = min(watches, limit/4), true
	}
	if !found {
		return smallestUserLimit / 4
	}
	return watches
}

// budget counts the watches that may still be added.
type budget struct {
	mu          sync.Mutex
	free        int
	pausedUntil time.Time
}

func (b *budget) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free <= 0 || time.Now().Before(b.pausedUntil) {
		return false
	}
	b.free--
	return true
}

func (b *budget) release(watches int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += watches
}

// pause refuses every watch for a while, because the kernel has none left.
func (b *budget) pause() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pausedUntil = time.Now().Add(retryAfter)
}
